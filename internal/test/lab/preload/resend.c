/*
 * Subnet managers ask each other for SMInfo. One that is starting or ending can
 * swallow such a request, and the simulator has no kernel to time it out. The
 * asker would then wait for ever, and never end its sweep. Preloaded into OpenSM,
 * this sends the request again until an answer or an error comes back.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAD = 256, MAX_UMAD_HEADER = 64 };
enum { CLASS_LID_ROUTED = 0x01, CLASS_DIRECTED = 0x81, RESPONSE = 0x80, SM_INFO = 0x0020 };

/* The pauses double, so that the copies cannot fill the socket of a stopped process. */
enum { FIRST_PAUSE_US = 250 * 1000, COPIES = 10 };

struct header {
	uint8_t base_version, class, class_version, method;
	uint32_t status, simulators_id, id;
	uint16_t attribute;
};

struct request {
	int port, agent, length, timeout, retries;
	uint32_t id;
	_Alignas(8) uint8_t umad[MAX_UMAD_HEADER + MAD];
};

void *umad_get_mad(void *umad);
int umad_status(void *umad);
size_t umad_size(void);

/* Each slot holds the ID of a request that has no answer yet. */
enum { SLOTS = 1 << 16 };
static _Atomic uint32_t unanswered[SLOTS];

static _Atomic uint32_t *slot(uint32_t id)
{
	return &unanswered[ntohl(id) % SLOTS];
}

static int is_sm_info(const struct header *h)
{
	return (h->class == CLASS_LID_ROUTED || h->class == CLASS_DIRECTED) && ntohs(h->attribute) == SM_INFO;
}

static int send_once(int port, int agent, void *umad, int length, int timeout, int retries)
{
	int (*send)(int, int, void *, int, int, int) = dlsym(RTLD_NEXT, "umad_send");

	return send(port, agent, umad, length, timeout, retries);
}

static void *resend(void *request)
{
	struct request *r = request;

	for (int copy = 0; copy < COPIES; copy++) {
		usleep(FIRST_PAUSE_US << copy);
		if (*slot(r->id) != r->id)
			break;
		send_once(r->port, r->agent, r->umad, r->length, r->timeout, r->retries);
	}
	free(r);
	return NULL;
}

int umad_send(int port, int agent, void *umad, int length, int timeout, int retries)
{
	struct header *h = umad_get_mad(umad);

	if (is_sm_info(h) && !(h->method & RESPONSE) && length <= MAD) {
		struct request *r = malloc(sizeof(*r));
		pthread_t thread;

		if (!r)
			abort();
		*r = (struct request){port, agent, length, timeout, retries, h->id};
		memcpy(r->umad, umad, umad_size() + length);
		*slot(r->id) = r->id;
		if (pthread_create(&thread, NULL, resend, r))
			abort();
		pthread_detach(thread);
	}
	return send_once(port, agent, umad, length, timeout, retries);
}

int umad_recv(int port, void *umad, int *length, int timeout)
{
	int (*receive)(int, void *, int *, int) = dlsym(RTLD_NEXT, "umad_recv");
	int agent = receive(port, umad, length, timeout);
	struct header *h = umad_get_mad(umad);

	if (agent >= 0 && is_sm_info(h) && (h->method & RESPONSE || umad_status(umad)))
		*slot(h->id) = 0;
	return agent;
}
