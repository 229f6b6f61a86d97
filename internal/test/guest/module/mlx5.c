// SPDX-License-Identifier: GPL-2.0
/* What is peculiar to mlx5 and its enhanced IPoIB, imitated after the source of Linux. */

#include <linux/moduleparam.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/rtnetlink.h>

#include "simhca.h"

/* Programs know the driver by the name that the device's "driver" link leads to. */
void sim_set_mlx5(struct sim_slot *slot, bool mlx5)
{
	static struct kobject *driver;
	struct kobject *device = &slot->parent->dev.kobj;

	if (!driver)
		driver = kobject_create_and_add("mlx5_core", kernel_kobj);
	if (mlx5)
		WARN_ON(sysfs_create_link(device, driver, "driver"));
	else
		sysfs_remove_link(device, "driver");
}

/*
 * A child interface uses its parent's receive tables, so it hears nothing while the
 * parent is down. The parent's QP is the first one of its kind. Called under sim_queue_lock.
 */
bool sim_lacks_parent(struct sim_qp *qp)
{
	struct sim_slot *slot = sim_slot_of(qp->ib.device);
	struct sim_qp *parent;

	if (qp->ib.qp_type != IB_QPT_UD || !sim_port_of(slot).mlx5)
		return false;
	list_for_each_entry(parent, &slot->qps, link)
		if (parent->ib.qp_type == IB_QPT_UD)
			return parent->state != IB_QPS_RTS;
	return false;
}

/*
 * A new MTU, ring size or number of channels makes mlx5 turn carrier off and on.
 * Writing an interface's index to /sys/module/simhca/parameters/retune does the same.
 */
static int retune(const char *value, const struct kernel_param *param)
{
	struct net_device *link;
	int index;

	if (kstrtoint(value, 10, &index))
		return -EINVAL;
	rtnl_lock();
	link = __dev_get_by_index(current->nsproxy->net_ns, index);
	if (link && netif_carrier_ok(link)) {
		netif_carrier_off(link);
		netif_carrier_on(link);
	}
	rtnl_unlock();
	return link ? 0 : -ENODEV;
}
module_param_call(retune, retune, NULL, NULL, 0200);
