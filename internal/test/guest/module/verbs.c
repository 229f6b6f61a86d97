// SPDX-License-Identifier: GPL-2.0
/* Datagram queue pairs, completion queues and address handles, in software. */

#include <linux/version.h>

#include "simhca.h"

DEFINE_SPINLOCK(sim_queue_lock);

struct sim_cq {
	struct ib_cq ib;
	struct list_head done;
	bool armed;
};

struct sim_pd {
	struct ib_pd ib;
};

static struct sim_request *new_request(struct ib_qp *qp, u64 id, enum ib_wc_opcode opcode)
{
	struct sim_request *req = kzalloc(sizeof(*req), GFP_ATOMIC);

	if (req) {
		INIT_LIST_HEAD(&req->link);
		req->wc = (struct ib_wc){ .wr_id = id, .qp = qp, .opcode = opcode, .port_num = 1 };
	}
	return req;
}

/* Called under sim_queue_lock. Our users' handlers only schedule their polling. */
void sim_complete(struct ib_cq *ibcq, struct sim_request *req, enum ib_wc_status status)
{
	struct sim_cq *cq = to_sim(cq, ibcq);

	req->wc.status = status;
	list_move_tail(&req->link, &cq->done);
	if (cq->armed) {
		cq->armed = false;
		ibcq->comp_handler(ibcq, ibcq->cq_context);
	}
}

static void forget_requests(struct list_head *queue, struct ib_qp *qp)
{
	struct sim_request *req, *next;

	list_for_each_entry_safe(req, next, queue, link) {
		if (req->wc.qp == qp) {
			list_del(&req->link);
			kfree(req);
		}
	}
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 11, 0)
static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr, struct ib_udata *udata)
#else
static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *bundle)
#endif
{
	INIT_LIST_HEAD(&to_sim(cq, cq)->done);
	cq->cqe = attr->cqe;
	return 0;
}

static int poll_cq(struct ib_cq *ibcq, int max, struct ib_wc *wc)
{
	struct sim_cq *cq = to_sim(cq, ibcq);
	int n;

	guard(spinlock_irqsave)(&sim_queue_lock);
	for (n = 0; n < max && !list_empty(&cq->done); n++) {
		struct sim_request *req = list_first_entry(&cq->done, struct sim_request, link);

		wc[n] = req->wc;
		list_del(&req->link);
		kfree(req);
	}
	return n;
}

static int req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct sim_cq *cq = to_sim(cq, ibcq);

	guard(spinlock_irqsave)(&sim_queue_lock);
	cq->armed = true;
	return (flags & IB_CQ_REPORT_MISSED_EVENTS) && !list_empty(&cq->done);
}

static int create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	static u32 last_qpn = 1;
	struct sim_qp *qp = to_sim(qp, ibqp);

	guard(spinlock_irqsave)(&sim_queue_lock);
	switch (attr->qp_type) {
	case IB_QPT_SMI:
		ibqp->qp_num = 0;
		break;
	case IB_QPT_GSI:
		ibqp->qp_num = 1;
		break;
	case IB_QPT_UD:
		ibqp->qp_num = ++last_qpn;
		break;
	default:
		return -EOPNOTSUPP;
	}
	INIT_LIST_HEAD(&qp->receives);
	INIT_LIST_HEAD(&qp->withheld);
	INIT_LIST_HEAD(&qp->groups);
	list_add_tail(&qp->link, &sim_slot_of(ibqp->device)->qps);
	return 0;
}

static int modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct sim_qp *qp = to_sim(qp, ibqp);
	struct sim_request *req, *next;

	if ((mask & IB_QP_PKEY_INDEX) && attr->pkey_index >= SIM_PKEYS)
		return -EINVAL;

	guard(spinlock_irqsave)(&sim_queue_lock);
	if (mask & IB_QP_STATE)
		qp->state = attr->qp_state;
	if (mask & IB_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IB_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	if (qp->state != IB_QPS_ERR)
		return 0;
	list_for_each_entry_safe(req, next, &qp->receives, link)
		sim_complete(ibqp->recv_cq, req, IB_WC_WR_FLUSH_ERR);
	list_for_each_entry_safe(req, next, &qp->withheld, link)
		sim_complete(ibqp->send_cq, req, IB_WC_WR_FLUSH_ERR);
	qp->stalled = false;
	return 0;
}

/* Management packets still flow, so the SA goes on seeing a healthy port. */
void sim_stall(struct sim_slot *slot)
{
	struct sim_qp *qp;

	guard(spinlock_irqsave)(&sim_queue_lock);
	list_for_each_entry(qp, &slot->qps, link)
		qp->stalled = qp->ib.qp_type == IB_QPT_UD;
}

static int destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct sim_qp *qp = to_sim(qp, ibqp);

	guard(spinlock_irqsave)(&sim_queue_lock);
	WARN_ON(!list_empty(&qp->groups));
	list_del(&qp->link);
	forget_requests(&qp->receives, ibqp);
	forget_requests(&qp->withheld, ibqp);
	forget_requests(&to_sim(cq, ibqp->recv_cq)->done, ibqp);
	forget_requests(&to_sim(cq, ibqp->send_cq)->done, ibqp);
	return 0;
}

/* Called under sim_queue_lock. */
struct sim_group *sim_find_group(struct sim_qp *qp, const union ib_gid *mgid)
{
	struct sim_group *group;

	list_for_each_entry(group, &qp->groups, link)
		if (!memcmp(&group->mgid, mgid, sizeof(*mgid)))
			return group;
	return NULL;
}

static int attach_mcast(struct ib_qp *qp, union ib_gid *mgid, u16 mlid)
{
	struct sim_group *group = kzalloc(sizeof(*group), GFP_KERNEL);

	if (!group)
		return -ENOMEM;
	group->mgid = *mgid;

	guard(spinlock_irqsave)(&sim_queue_lock);
	list_add(&group->link, &to_sim(qp, qp)->groups);
	return 0;
}

static int detach_mcast(struct ib_qp *qp, union ib_gid *mgid, u16 mlid)
{
	struct sim_group *group;

	guard(spinlock_irqsave)(&sim_queue_lock);
	group = sim_find_group(to_sim(qp, qp), mgid);
	if (!group)
		return -EINVAL;
	list_del(&group->link);
	kfree(group);
	return 0;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	guard(spinlock_irqsave)(&sim_queue_lock);
	for (; wr; wr = wr->next) {
		struct sim_request *req = new_request(qp, wr->wr_id, IB_WC_SEND);

		if (!req) {
			*bad = wr;
			return -ENOMEM;
		}
		if (to_sim(qp, qp)->stalled) {
			list_add_tail(&req->link, &to_sim(qp, qp)->withheld);
			continue;
		}
		if (qp->qp_type != IB_QPT_SMI)
			sim_send(to_sim(qp, qp), ud_wr(wr));
		sim_complete(qp->send_cq, req, IB_WC_SUCCESS);
	}
	return 0;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	guard(spinlock_irqsave)(&sim_queue_lock);
	for (; wr; wr = wr->next) {
		struct sim_request *req = new_request(qp, wr->wr_id, IB_WC_RECV);

		if (!req) {
			*bad = wr;
			return -ENOMEM;
		}
		req->buffer = wr->sg_list[0];
		list_add_tail(&req->link, &to_sim(qp, qp)->receives);
	}
	return 0;
}

static int create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init, struct ib_udata *udata)
{
	const struct ib_global_route *route = rdma_ah_read_grh(init->ah_attr);
	struct sim_ah *ah = to_sim(ah, ibah);

	ah->dlid = rdma_ah_get_dlid(init->ah_attr);
	if (rdma_ah_get_ah_flags(init->ah_attr) & IB_AH_GRH) {
		ah->sgid = route->sgid_attr->gid;
		ah->dgid = route->dgid;
	}
	return 0;
}

/* The kernel's SA client will not use a handle whose LID it cannot read back. */
static int query_ah(struct ib_ah *ah, struct rdma_ah_attr *attr)
{
	attr->type = ah->type;
	rdma_ah_set_dlid(attr, to_sim(ah, ah)->dlid);
	return 0;
}

/* ib_core insists on the rest, though there is nothing for them to do. */

static int destroy_ah(struct ib_ah *ah, u32 flags)
{
	return 0;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	return 0;
}

static int accept_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return 0;
}

static struct ib_mr *get_dma_mr(struct ib_pd *pd, int access)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static struct ib_mr *reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access,
				 struct ib_udata *udata)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	return -EOPNOTSUPP;
}

/* Only a device that has this may move to another network namespace. */
static void disassociate_ucontext(struct ib_ucontext *context)
{
}

const struct ib_device_ops sim_verbs = {
	.create_cq = create_cq,
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.destroy_cq = destroy_cq,
	.create_qp = create_qp,
	.modify_qp = modify_qp,
	.destroy_qp = destroy_qp,
	.attach_mcast = attach_mcast,
	.detach_mcast = detach_mcast,
	.post_send = post_send,
	.post_recv = post_recv,
	.create_ah = create_ah,
	.query_ah = query_ah,
	.destroy_ah = destroy_ah,
	.alloc_pd = accept_pd,
	.dealloc_pd = accept_pd,
	.get_dma_mr = get_dma_mr,
	.reg_user_mr = reg_user_mr,
	.dereg_mr = dereg_mr,
	.disassociate_ucontext = disassociate_ucontext,

	INIT_RDMA_OBJ_SIZE(ib_ah, sim_ah, ib),
	INIT_RDMA_OBJ_SIZE(ib_cq, sim_cq, ib),
	INIT_RDMA_OBJ_SIZE(ib_pd, sim_pd, ib),
	INIT_RDMA_OBJ_SIZE(ib_qp, sim_qp, ib),
};
