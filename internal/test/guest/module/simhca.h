/* SPDX-License-Identifier: GPL-2.0 */
/*
 * simhca: InfiniBand adapters for tests, with just enough behind them to carry
 * ib_umad and ib_ipoib in datagram mode. The test, outside the guest, says what
 * each port looks like, and is the cable and the switch for all its packets.
 */
#ifndef SIMHCA_H
#define SIMHCA_H

#include <linux/platform_device.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#define SIM_SLOTS 4
#define SIM_PKEYS 32
#define SIM_GIDS 2
#define SIM_MAX_MTU 4096

/* The structs from here to sim_frame are the wire format; wire.go has their twins. */

struct sim_port {
	__be64 prefix;
	__be64 guid;
	__be64 alias; /* the GUID of the second GID, or zero */
	u16 pkeys[SIM_PKEYS];
	u16 lid;
	u16 sm_lid;
	u16 speed;
	u16 pci_device; /* one of NVIDIA's, or zero */
	u8 width;
	u8 state;
	u8 phys_state;
	u8 mtu;
	u8 plugged;
	u8 needs_grh;
	u8 planes;
	u8 hung;
	u8 reregistrations; /* each change is a ClientReregister event */
	u8 stalls; /* each change stops the IPoIB send queues */
	u8 mlx5;
} __packed;

struct sim_packet {
	union ib_gid sgid;
	union ib_gid dgid; /* zero without a GRH */
	u32 src_qp;
	u32 dest_qp;
	u32 qkey;
	u16 slid;
	u16 dlid;
	u16 pkey;
	u8 payload[];
} __packed;

enum { SIM_FRAME_PORT, SIM_FRAME_PACKET };

/* A frame's header is followed by a sim_port or a sim_packet. */
struct sim_frame {
	u8 kind;
	u8 slot;
	u16 length; /* of what follows */
} __packed;

/* A slot outlives the adapters that are plugged into it. */
struct sim_slot {
	struct platform_device *parent;
	struct work_struct plug;
	struct sim_port port;
	struct list_head qps;
	u32 cap_mask;
	struct sim_hca *hca;
	struct sim_hca *planes;
};

struct sim_hca {
	struct ib_device ib;
	struct sim_slot *slot;
	bool management_only;
};

/* A request waits on its QP, if it is a receive or a withheld send, and then on a CQ. */
struct sim_request {
	struct list_head link;
	struct ib_wc wc;
	struct ib_sge buffer;
};

/* A multicast group that a QP is attached to. */
struct sim_group {
	struct list_head link;
	union ib_gid mgid;
};

struct sim_qp {
	struct ib_qp ib;
	struct list_head link;
	struct list_head receives;
	struct list_head withheld; /* the sends of a stalled QP */
	struct list_head groups;
	bool stalled; /* it completes no send until it is reset */
	enum ib_qp_state state;
	u32 qkey;
	u16 pkey_index;
};

struct sim_ah {
	struct ib_ah ib;
	union ib_gid sgid;
	union ib_gid dgid;
	u16 dlid;
};

#define to_sim(type, ptr) container_of(ptr, struct sim_##type, ib)

/* With no DMA device, the addresses in work requests are kernel pointers. */
static inline void *sim_sge_data(const struct ib_sge *sge)
{
	return (void *)(uintptr_t)sge->addr;
}

static inline struct sim_slot *sim_slot_of(struct ib_device *device)
{
	return to_sim(hca, device)->slot;
}

/* adapter.c */
int sim_slot_init(struct sim_slot *slot, int index);
void sim_set_port(struct sim_slot *slot, const struct sim_port *port);
struct sim_port sim_port_of(struct sim_slot *slot);

/* verbs.c */
extern const struct ib_device_ops sim_verbs;
extern spinlock_t sim_queue_lock; /* guards every queue, and qps in every slot */
void sim_complete(struct ib_cq *cq, struct sim_request *req, enum ib_wc_status status);
void sim_stall(struct sim_slot *slot);
struct sim_group *sim_find_group(struct sim_qp *qp, const union ib_gid *mgid);

/* datagram.c */
void sim_send(struct sim_qp *qp, const struct ib_ud_wr *wr);
void sim_receive(struct sim_slot *slot, const struct sim_packet *packet, size_t size);

/* mlx5.c */
void sim_set_mlx5(struct sim_slot *slot, bool mlx5);
bool sim_lacks_parent(struct sim_qp *qp);

/* wire.c */
void sim_transmit(struct sim_slot *slot, const struct sim_packet *packet,
		  const struct ib_sge *payload, int parts);

#endif
