// SPDX-License-Identifier: GPL-2.0
/* The adapter as ib_core sees it: registration, port attributes and events. */

#include <linux/pci_ids.h>

#include "simhca.h"

/* What a ConnectX-8 reports, before any of the kernel's clients has added a bit. */
#define FIRMWARE_CAP_MASK 0xa750e848

static DEFINE_SPINLOCK(port_lock); /* guards port and cap_mask in every slot */
static DEFINE_MUTEX(hca_lock); /* keeps a slot's adapter there while it gets events */
static DECLARE_WAIT_QUEUE_HEAD(port_changed);

struct sim_port sim_port_of(struct sim_slot *slot)
{
	guard(spinlock_irqsave)(&port_lock);
	return slot->port;
}

static struct sim_port port_of(struct ib_device *ib)
{
	return sim_port_of(sim_slot_of(ib));
}

static bool is_management_only(struct ib_device *device)
{
	return to_sim(hca, device)->management_only;
}

static int query_device(struct ib_device *ib, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->kernel_cap_flags = IBK_LOCAL_DMA_LKEY;
	attr->max_qp_wr = attr->max_cqe = 1 << 16;
	attr->max_send_sge = attr->max_recv_sge = 2;
	attr->max_pkeys = SIM_PKEYS;
	return 0;
}

static int query_port(struct ib_device *ib, u32 num, struct ib_port_attr *attr)
{
	struct sim_port port;

	/* Real drivers ask the firmware here, and firmware can hang. */
	if (wait_event_killable(port_changed, !READ_ONCE(sim_slot_of(ib)->port.hung)))
		return -EINTR;

	port = port_of(ib);
	attr->subnet_prefix = be64_to_cpu(port.prefix);
	attr->lid = port.lid;
	attr->sm_lid = port.sm_lid;
	attr->state = port.state;
	attr->phys_state = port.phys_state;
	attr->active_width = port.width;
	attr->active_speed = port.speed;
	attr->max_mtu = attr->active_mtu = port.mtu;
	attr->gid_tbl_len = SIM_GIDS;
	attr->pkey_tbl_len = SIM_PKEYS;
	attr->port_cap_flags = READ_ONCE(sim_slot_of(ib)->cap_mask);

	/* A plane repeats its adapter's port but for these, as in mlx5_query_hca_port. */
	if (is_management_only(ib)) {
		attr->active_width = IB_WIDTH_1X;
		attr->port_cap_flags &= ~IB_PORT_CM_SUP;
	} else if (port.planes) {
		attr->port_cap_flags |= IB_PORT_SM_DISABLED;
	}
	return 0;
}

static int query_gid(struct ib_device *ib, u32 num, int index, union ib_gid *gid)
{
	struct sim_port port = port_of(ib);

	gid->global.subnet_prefix = port.prefix;
	gid->global.interface_id = index ? port.alias : port.guid;
	return 0;
}

static int query_pkey(struct ib_device *ib, u32 num, u16 index, u16 *pkey)
{
	if (index >= SIM_PKEYS)
		return -EINVAL;
	*pkey = port_of(ib).pkeys[index];
	return 0;
}

/* With planes, QP0 is on them alone and QP1 on the adapter, as in mlx5's get_core_cap_flags. */
static u32 core_cap_flags(struct ib_device *ib)
{
	if (is_management_only(ib))
		return RDMA_CORE_CAP_IB_MAD | RDMA_CORE_CAP_IB_SMI;
	if (port_of(ib).planes)
		return RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI;
	return RDMA_CORE_PORT_IBA_IB;
}

static int get_port_immutable(struct ib_device *ib, u32 num, struct ib_port_immutable *port)
{
	port->gid_tbl_len = SIM_GIDS;
	port->pkey_tbl_len = SIM_PKEYS;
	port->max_mad_size = IB_MGMT_MAD_SIZE;
	port->core_cap_flags = core_cap_flags(ib);
	if (port_of(ib).needs_grh)
		port->core_cap_flags |= RDMA_CORE_CAP_IB_GRH_REQUIRED;
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *ib, u32 num)
{
	return IB_LINK_LAYER_INFINIBAND;
}

/* This is how ib_cm announces itself in the capability mask. */
static int modify_port(struct ib_device *ib, u32 num, int mask, struct ib_port_modify *props)
{
	struct sim_slot *slot = sim_slot_of(ib);

	guard(spinlock_irqsave)(&port_lock);
	slot->cap_mask = (slot->cap_mask | props->set_port_cap_mask) & ~props->clr_port_cap_mask;
	return 0;
}

static const struct ib_device_ops adapter_ops = {
	.owner = THIS_MODULE,
	.query_device = query_device,
	.query_port = query_port,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
	.get_port_immutable = get_port_immutable,
	.get_link_layer = get_link_layer,
	.modify_port = modify_port,
};

/* With no planes, this adds the adapter itself. */
static struct sim_hca *add_device(struct sim_slot *slot, int planes)
{
	struct sim_hca *hca = ib_alloc_device(sim_hca, ib);
	char name[IB_DEVICE_NAME_MAX];

	if (WARN_ON(!hca))
		return NULL;
	hca->slot = slot;
	hca->management_only = planes;
	hca->ib.node_type = RDMA_NODE_IB_CA;
	hca->ib.node_guid = sim_port_of(slot).guid;
	hca->ib.phys_port_cnt = planes ?: 1;
	hca->ib.num_comp_vectors = 1;
	hca->ib.dev.parent = &slot->parent->dev;
	ib_set_device_ops(&hca->ib, &adapter_ops);
	ib_set_device_ops(&hca->ib, &sim_verbs);

	snprintf(name, sizeof(name), "%s%d", planes ? "smi" : "sim", slot->parent->id);
	if (WARN_ON(ib_register_device(&hca->ib, name, NULL))) {
		ib_dealloc_device(&hca->ib);
		return NULL;
	}
	return hca;
}

static void remove_device(struct sim_hca *hca)
{
	if (hca) {
		ib_unregister_device(&hca->ib);
		ib_dealloc_device(&hca->ib);
	}
}

static void set_hca(struct sim_slot *slot, struct sim_hca *hca)
{
	mutex_lock(&hca_lock);
	slot->hca = hca;
	mutex_unlock(&hca_lock);
}

static void plug(struct sim_slot *slot)
{
	int planes = sim_port_of(slot).planes;

	set_hca(slot, add_device(slot, 0));
	slot->planes = planes ? add_device(slot, planes) : NULL;
	pr_info("sim%d: plugged\n", slot->parent->id);
}

static void unplug(struct sim_slot *slot)
{
	struct sim_hca *hca = slot->hca;

	set_hca(slot, NULL);
	remove_device(slot->planes);
	remove_device(hca);
	pr_info("sim%d: unplugged\n", slot->parent->id);
}

/*
 * This runs apart from the wire, because an adapter on its way out leaves its
 * multicast groups and waits for the answers.
 */
static void plug_work(struct work_struct *work)
{
	struct sim_slot *slot = container_of(work, struct sim_slot, plug);
	bool plugged = READ_ONCE(slot->port.plugged);

	if (plugged && !slot->hca)
		plug(slot);
	else if (!plugged && slot->hca)
		unplug(slot);
}

static void raise_event(struct ib_device *ib, enum ib_event_type type)
{
	struct ib_event event = { .device = ib, .element.port_num = 1, .event = type };

	pr_info("%s: %s\n", dev_name(&ib->dev), ib_event_msg(type));
	ib_dispatch_event(&event);
}

/* Width and speed have no event: a link changes them only by going down. */
static void raise_events(struct ib_device *ib, const struct sim_port *was, const struct sim_port *is)
{
	if (was->prefix != is->prefix || was->guid != is->guid || was->alias != is->alias)
		raise_event(ib, IB_EVENT_GID_CHANGE);
	if (memcmp(was->pkeys, is->pkeys, sizeof(is->pkeys)))
		raise_event(ib, IB_EVENT_PKEY_CHANGE);
	if (was->lid != is->lid)
		raise_event(ib, IB_EVENT_LID_CHANGE);
	if (was->sm_lid != is->sm_lid)
		raise_event(ib, IB_EVENT_SM_CHANGE);
	if (was->reregistrations != is->reregistrations)
		raise_event(ib, IB_EVENT_CLIENT_REREGISTER);
	if (was->state != IB_PORT_ACTIVE && is->state == IB_PORT_ACTIVE)
		raise_event(ib, IB_EVENT_PORT_ACTIVE);
	if (was->state == IB_PORT_ACTIVE && is->state != IB_PORT_ACTIVE)
		raise_event(ib, IB_EVENT_PORT_ERR);
}

void sim_set_port(struct sim_slot *slot, const struct sim_port *port)
{
	struct sim_port was = sim_port_of(slot);

	scoped_guard(spinlock_irqsave, &port_lock)
		slot->port = *port;
	if (was.stalls != port->stalls)
		sim_stall(slot);
	if (was.mlx5 != port->mlx5)
		sim_set_mlx5(slot, port->mlx5);

	mutex_lock(&hca_lock);
	if (slot->hca)
		raise_events(&slot->hca->ib, &was, port);
	mutex_unlock(&hca_lock);

	wake_up_all(&port_changed);
	queue_work(system_long_wq, &slot->plug);
}

/* A PCI function has these two files, by which programs know the model. */

static u16 pci_device_of(struct device *dev)
{
	return sim_port_of(dev_get_drvdata(dev)).pci_device;
}

static ssize_t vendor_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "0x%04x\n", pci_device_of(dev) ? PCI_VENDOR_ID_MELLANOX : 0);
}
static DEVICE_ATTR_RO(vendor);

static ssize_t device_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "0x%04x\n", pci_device_of(dev));
}
static DEVICE_ATTR_RO(device);

int sim_slot_init(struct sim_slot *slot, int index)
{
	slot->cap_mask = FIRMWARE_CAP_MASK;
	INIT_LIST_HEAD(&slot->qps);
	INIT_WORK(&slot->plug, plug_work);
	slot->parent = platform_device_register_simple("simhca", index, NULL, 0);
	if (IS_ERR(slot->parent))
		return PTR_ERR(slot->parent);
	platform_set_drvdata(slot->parent, slot);
	return device_create_file(&slot->parent->dev, &dev_attr_vendor) ?:
	       device_create_file(&slot->parent->dev, &dev_attr_device);
}
