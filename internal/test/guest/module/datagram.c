// SPDX-License-Identifier: GPL-2.0
/* Datagrams: the headers that an adapter adds, and those that it checks. */

#include "simhca.h"

#define PKEY_FULL 0x8000

/* Called under sim_queue_lock. */
void sim_send(struct sim_qp *qp, const struct ib_ud_wr *wr)
{
	struct sim_slot *slot = sim_slot_of(qp->ib.device);
	struct sim_port port = sim_port_of(slot);
	struct sim_ah *ah = to_sim(ah, wr->ah);
	u16 pkey_index = qp->ib.qp_type == IB_QPT_GSI ? wr->pkey_index : qp->pkey_index;
	bool own_qkey = wr->remote_qkey & IB_QP_SET_QKEY;
	struct sim_packet packet = {
		.sgid = ah->sgid,
		.dgid = ah->dgid,
		.src_qp = qp->ib.qp_num,
		.dest_qp = wr->remote_qpn,
		.qkey = own_qkey ? qp->qkey : wr->remote_qkey,
		.slid = port.lid,
		.dlid = ah->dlid,
		.pkey = pkey_index < SIM_PKEYS ? port.pkeys[pkey_index] : 0,
	};

	sim_transmit(slot, &packet, wr->wr.sg_list, wr->wr.num_sge);
}

/* Two P_Keys match if they name one partition and at least one is a full member's. */
static bool pkeys_match(u16 a, u16 b)
{
	u16 partition = a & ~PKEY_FULL;

	return partition && partition == (b & ~PKEY_FULL) && ((a | b) & PKEY_FULL);
}

/* QP1 may use any slot of the port's table. Every other QP has just one. */
static int matching_pkey_index(struct sim_qp *qp, u16 pkey)
{
	struct sim_port port = sim_port_of(sim_slot_of(qp->ib.device));
	int i;

	for (i = 0; i < SIM_PKEYS; i++)
		if ((qp->ib.qp_type == IB_QPT_GSI || i == qp->pkey_index) &&
		    pkeys_match(port.pkeys[i], pkey))
			return i;
	return -ENOENT;
}

static bool is_addressed(struct sim_qp *qp, const struct sim_packet *packet)
{
	if (packet->dest_qp == IB_MULTICAST_QPN)
		return sim_find_group(qp, &packet->dgid);
	return packet->dest_qp == qp->ib.qp_num;
}

static void deliver(struct sim_qp *qp, const struct sim_packet *packet, size_t size)
{
	struct sim_request *req = list_first_entry_or_null(&qp->receives, struct sim_request, link);
	int pkey_index = matching_pkey_index(qp, packet->pkey);
	struct ib_grh *grh;

	if (qp->state != IB_QPS_RTR && qp->state != IB_QPS_RTS)
		return;
	if (sim_lacks_parent(qp))
		return;
	if (pkey_index < 0 || packet->qkey != qp->qkey)
		return;
	if (!req || req->buffer.length < sizeof(*grh) + size)
		return;

	/* A receive buffer begins with room for a GRH, whether one came or not. */
	grh = sim_sge_data(&req->buffer);
	*grh = (struct ib_grh){ .sgid = packet->sgid, .dgid = packet->dgid };
	memcpy(grh + 1, packet->payload, size);

	req->wc.wc_flags = grh->dgid.global.subnet_prefix ? IB_WC_GRH : 0;
	req->wc.byte_len = sizeof(*grh) + size;
	req->wc.src_qp = packet->src_qp;
	req->wc.slid = packet->slid;
	req->wc.pkey_index = pkey_index;
	sim_complete(qp->ib.recv_cq, req, IB_WC_SUCCESS);
}

void sim_receive(struct sim_slot *slot, const struct sim_packet *packet, size_t size)
{
	struct sim_qp *qp;

	/* Polling is a softirq, which runs at once only if they are enabled afterwards. */
	local_bh_disable();
	scoped_guard(spinlock_irqsave, &sim_queue_lock) {
		list_for_each_entry(qp, &slot->qps, link)
			if (is_addressed(qp, packet))
				deliver(qp, packet, size);
	}
	local_bh_enable();
}
