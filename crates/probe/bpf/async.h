/* I/O that is not done by the time a system call returns: libaio, io_uring and page faults. */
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

__noinline int add_vectors(s64 *total, u64 vectors, s64 count)
{
	struct user_iovec vector;

#pragma nounroll
	for (int i = 0; i < TURNS && i < count && total; i++) {
		bpf_probe_read_user(&vector, sizeof(vector), (struct user_iovec *)vectors + i);
		*total += vector.length;
	}
	return 0;
}

/* Sets the result that a request will have if it succeeds. Returns whether it is one to count. */
__noinline int expect_aio(struct call *request, u64 address)
{
	enum { PREAD, PWRITE, FSYNC, FDSYNC, PREADV = 7, PWRITEV };
	struct user_iocb iocb;

	bpf_probe_read_user(&iocb, sizeof(iocb), (void *)address);
	if (!request || !aim_at_file(request, file_at(iocb.fd)))
		return false;
	request->result = iocb.opcode <= PWRITE ? iocb.length : 0;
	if (iocb.opcode == PREADV || iocb.opcode == PWRITEV) {
#pragma nounroll
		for (int i = 0; i < AIO_VECTORS && i < iocb.length; i += TURNS)
			add_vectors(&request->result, iocb.buffer + i * sizeof(struct user_iovec), iocb.length - i);
	} else if (iocb.opcode > FDSYNC) {
		return false;
	}
	request->op = iocb.opcode == PREAD || iocb.opcode == PREADV ? READ
		      : iocb.opcode == FSYNC || iocb.opcode == FDSYNC ? SYNC : WRITE;

	struct file *file = (void *)request->file;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	s64 left = BPF_CORE_READ(inode, i_size) - iocb.offset;

	if (request->op == READ && (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFREG && left < request->result)
		request->result = left > 0 ? left : 0;
	return true;
}

/* Older kernels take a map's value only from the stack, hence the copy. */
__noinline int remember_aio(const struct call *request, u64 address)
{
	if (!request)
		return 0;

	struct request_key key = aio_key(address);
	struct call copy = *request;

	copy.mnt = copy.file = 0;
	return bpf_map_update_elem(&requests, &key, &copy, 0);
}

/*
 * Notes a submitted request. A program may reap it from user space, unseen. It is then counted at
 * its expected size, when its iocb is used again or, by user space, when its owner ends.
 */
__noinline int aio_submitted(struct call *request, u64 pointer)
{
	u64 address = 0;

	bpf_probe_read_user(&address, sizeof(address), (void *)pointer);

	struct request_key key = aio_key(address);
	struct call *unseen = bpf_map_lookup_elem(&requests, &key);

	if (unseen) {
		unseen->started = 0;
		count(unseen);
		bpf_map_delete_elem(&requests, &key);
	}
	if (!request || !expect_aio(request, address))
		return 0;

	/* The file may be closed before the request is reaped, so its entries are named now. */
	u16 op = request->op;

	request->op = NAME_ONLY;
	count(request);
	request->op = op;
	return remember_aio(request, address);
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

/* Goes through some of the iocb pointers of a submission, or with no `request`, of the events. */
__noinline int aio_turns(struct call *request, u64 array, s64 first, s64 count)
{
#pragma nounroll
	for (int i = 0; i < TURNS && first + i < count; i++) {
		if (request)
			aio_submitted(request, array + (first + i) * sizeof(u64));
		else
			aio_reaped(array + (first + i) * sizeof(struct user_io_event));
	}
	return 0;
}

static __always_inline int count_aio(struct call *request, u64 array, s64 count)
{
#pragma nounroll
	for (int first = 0; first < AIO_BATCH && first < count; first += TURNS)
		aio_turns(request, array, first, count);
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

	if (!bpf_core_field_exists(struct io_kiocb, cqe))
		return 0;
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

SEC("raw_tp/io_uring_submit_req")
int uring_submit(u64 *args)
{
	return uring_submitted(args[0]);
}

/* The same tracepoint, as it was named before Linux 6.4. */
SEC("raw_tp/io_uring_submit_sqe")
int uring_submit_sqe(u64 *args)
{
	return uring_submitted(args[0]);
}

SEC("raw_tp/io_uring_complete")
int uring_complete(u64 *args)
{
	struct io_kiocb *request = (void *)args[1];
	struct request_key key = { 0, args[1] };
	struct call *call = bpf_map_lookup_elem(&requests, &key);

	if (!call || !bpf_core_field_exists(struct io_kiocb, cqe))
		return 0;
	call->result = BPF_CORE_READ(request, cqe.res);
	if (aim_at_file(call, (u64)BPF_CORE_READ(request, file)))
		count(call);
	bpf_map_delete_elem(&requests, &key);
	return 0;
}

static __always_inline u32 folio_order(struct folio *folio)
{
	u64 flags = 0;

	bpf_probe_read_kernel(&flags, sizeof(flags), folio);
	if (!(flags >> bpf_core_enum_value(enum pageflags, PG_head) & 1))
		return 0;
	if (bpf_core_field_exists(folio->_folio_order))
		return BPF_CORE_READ(folio, _folio_order);
	return bpf_core_field_exists(folio->_flags_1) ? BPF_CORE_READ(folio, _flags_1) & PAGE_CACHE_ORDER : 0;
}

/* Pages that a mapping brings into the cache. Those that a read brings are counted as read. */
SEC("raw_tp/mm_filemap_add_to_page_cache")
int page_in(u64 *args)
{
	struct folio *folio = (void *)args[0];
	struct call call = { .op = PAGE_IN };

	if (!bpf_core_type_exists(struct folio) || !identify(&call, current_job(), current_thread(0)))
		return 0;

	/* A fault leaves -1 where a system call leaves its number. */
	long number = SYSCALL_NUMBER((struct pt_regs *)bpf_task_pt_regs(current()));
	struct inode *inode = BPF_CORE_READ(folio, mapping, host);

	if (number != -1 && config.shapes[number & (SYSCALLS - 1)] < MAP)
		return 0;
	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFREG)
		return 0;

	struct opened_key key = { call.job, call.account, BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_sb, s_dev) };
	u64 *mount = bpf_map_lookup_elem(&opened, &key);
	struct mount_key named = { call.job ?: call.account, mount ? *mount : 0 };

	call.mount = bpf_map_lookup_elem(&mounts, &named) ? named.mount : BY_DEVICE | key.device;
	call.result = (u64)config.page_bytes << folio_order(folio);
	return count(&call);
}
