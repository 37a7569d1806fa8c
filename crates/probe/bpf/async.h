/* I/O that is not done by the time a system call returns: libaio and io_uring. */
#pragma once
#include "count.h"

/* Requests of one io_submit or io_getevents that are looked at, and vectors of one request. */
#define AIO_BATCH 1024
#define AIO_VECTORS 1024
/* Loops go in two levels, since verifying one of a thousand turns would slow every start. */
#define TURNS 32

static __always_inline struct request_key aio_key(u64 iocb)
{
	return (struct request_key){ bpf_get_current_pid_tgid() >> 32, iocb };
}

/* The bytes in the first TURNS of `count` vectors. */
__noinline s64 sum_of_vectors(u64 vectors, s64 count)
{
	struct user_iovec vector;
	s64 total = 0;

#pragma nounroll
	for (int i = 0; i < TURNS && i < count; i++) {
		bpf_probe_read_user(&vector, sizeof(vector), (struct user_iovec *)vectors + i);
		total += vector.length;
	}
	return total;
}

__noinline s64 sum_of_all_vectors(u64 vectors, s64 count)
{
	s64 total = 0;

#pragma nounroll
	for (int first = 0; first < AIO_VECTORS && first < count; first += TURNS)
		total += sum_of_vectors(vectors + first * sizeof(struct user_iovec), count - first);
	return total;
}

/* Sets the result that a request will have if it succeeds. Returns whether it is one to count. */
SUBPROGRAM int expect_aio(struct call *request, u64 address)
{
	enum { PREAD, PWRITE, FSYNC, FDSYNC, PREADV = 7, PWRITEV };
	struct user_iocb iocb;

	bpf_probe_read_user(&iocb, sizeof(iocb), (void *)address);
	if (!request || !aim_at_file(request, file_at(iocb.fd)))
		return false;
	request->result = iocb.opcode <= PWRITE ? iocb.length : 0;
	if (iocb.opcode == PREADV || iocb.opcode == PWRITEV)
		request->result = sum_of_all_vectors(iocb.buffer, iocb.length);
	else if (iocb.opcode > FDSYNC)
		return false;
	request->op = iocb.opcode == PREAD || iocb.opcode == PREADV ? READ
		      : iocb.opcode == FSYNC || iocb.opcode == FDSYNC ? SYNC : WRITE;

	struct file *file = (void *)request->file;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	s64 left = BPF_CORE_READ(inode, i_size) - iocb.offset;

	if (request->op == READ && (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFREG && left < request->result)
		request->result = left > 0 ? left : 0;
	return true;
}

/*
 * Notes a submitted request. A program may reap it from user space, unseen. It is then counted at
 * its expected size, when its iocb is used again or, by user space, when its owner ends.
 */
__noinline int aio_submitted(u64 pointer, u64 started)
{
	struct call request = { .started = started };
	u64 address = 0;

	bpf_probe_read_user(&address, sizeof(address), (void *)pointer);

	struct request_key key = aio_key(address);
	struct call *unseen = bpf_map_lookup_elem(&requests, &key);

	if (unseen) {
		unseen->started = 0;
		count(unseen);
		bpf_map_delete_elem(&requests, &key);
	}
	if (!identify(&request, current_job(), current_thread(0)) || !expect_aio(&request, address))
		return 0;

	/* The file may be closed before the request is reaped, so its entries are named now. */
	u16 op = request.op;

	request.op = NAME_ONLY;
	count(&request);
	request.op = op;
	request.mnt = request.file = 0;
	return bpf_map_update_elem(&requests, &key, &request, 0);
}

__noinline int aio_reaped(u64 address)
{
	struct user_io_event event;

	bpf_probe_read_user(&event, sizeof(event), (void *)address);

	struct request_key key = aio_key(event.iocb);
	struct call *request = bpf_map_lookup_elem(&requests, &key);

	if (request) {
		request->result = event.result;
		count(request);
		bpf_map_delete_elem(&requests, &key);
	}
	return 0;
}

/* Goes through the first TURNS of the iocb pointers of a submission, or of the events reaped. */
__noinline int aio_turns(u32 form, u64 array, s64 count, u64 started)
{
#pragma nounroll
	for (int i = 0; i < TURNS && i < count; i++) {
		if (form == AIO_SUBMIT)
			aio_submitted(array + i * sizeof(u64), started);
		else
			aio_reaped(array + i * sizeof(struct user_io_event));
	}
	return 0;
}

static __always_inline int count_aio(enum form form, u64 array, s64 count, u64 started)
{
	u64 item_bytes = form == AIO_SUBMIT ? sizeof(u64) : sizeof(struct user_io_event);

#pragma nounroll
	for (int first = 0; first < AIO_BATCH && first < count; first += TURNS)
		aio_turns(form, array + first * item_bytes, count - first, started);
	return 0;
}

/* What an io_uring opcode does; OPS for one that is not counted. */
static __always_inline enum op uring_op(u64 request)
{
	enum { READS = 1 << 1 | 1 << 4 | 1 << 22, WRITES = 1 << 2 | 1 << 5 | 1 << 23, FSYNC = 3 };
	enum { READV_FIXED = 60, WRITEV_FIXED };
	u8 opcode = BPF_CORE_READ((struct io_kiocb *)request, opcode);
	u64 bit = opcode < 64 ? 1ULL << opcode : 0;

	if (bit & READS || opcode == READV_FIXED)
		return READ;
	if (bit & WRITES || opcode == WRITEV_FIXED)
		return WRITE;
	return opcode == FSYNC ? SYNC : OPS;
}

/* A completion may run in another task, so the owners are noted here. */
static __always_inline int uring_submitted(u64 request)
{
	struct request_key key = { 0, request };
	struct call call = {};

	/* The kernel reuses requests, and one that asked for no completion has left its note behind. */
	if (!identify(&call, current_job(), current_thread(0)) || (call.op = uring_op(request)) == OPS) {
		if (bpf_map_lookup_elem(&requests, &key))
			bpf_map_delete_elem(&requests, &key);
		return 0;
	}
	call.started = bpf_ktime_get_ns();
	bpf_map_update_elem(&requests, &key, &call, 0);
	return 0;
}

SEC("tp_btf/io_uring_submit_req")
int uring_submit(u64 *args)
{
	return uring_submitted(untyped(args));
}

/* The same tracepoint, as it was named before Linux 6.4. */
SEC("tp_btf/io_uring_submit_sqe")
int uring_submit_sqe(u64 *args)
{
	return uring_submitted(untyped(args));
}

SEC("tp_btf/io_uring_complete")
int uring_complete(u64 *args)
{
	struct io_kiocb *request = (void *)untyped(args + 1);
	struct request_key key = { 0, (u64)request };
	struct call *call = bpf_map_lookup_elem(&requests, &key);

	if (!call)
		return 0;
	call->result = BPF_CORE_READ(request, cqe.res);
	if (aim_at_file(call, (u64)BPF_CORE_READ(request, file)))
		count(call);
	bpf_map_delete_elem(&requests, &key);
	return 0;
}
