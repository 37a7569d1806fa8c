/* Finding the mount and file of a call, and adding it to its owners' entries. */
#pragma once
#include "owners.h"

/* Whether a file system holds data, unlike those that show the kernel's state. */
static __always_inline bool holds_data(unsigned long magic)
{
	switch (magic) {
	case 0x9fa0:     /* proc */
	case 0x62656572: /* sysfs */
	case 0x27e0eb:   /* cgroup */
	case 0x63677270: /* cgroup2 */
	case 0x1cd1:     /* devpts */
	case 0x64626720: /* debugfs */
	case 0x74726163: /* tracefs */
	case 0x73636673: /* securityfs */
	case 0xf97cff8c: /* selinuxfs */
	case 0xcafe4a11: /* bpf */
	case 0x6e736673: /* nsfs */
	case 0x50494446: /* pidfs */
	case 0x09041934: /* anon_inodefs */
		return false;
	}
	return true;
}

static __always_inline u64 file_at(int fd)
{
	struct fdtable *table = CURRENT(files, fdt);

	return (u32)fd < THROUGH(table, max_fds) ? WORD_AT((u64)THROUGH(table, fd) + (u32)fd * sizeof(u64)) : 0;
}

/* As `file_at`, for any task. */
static __always_inline u64 file_of_task(u64 task, int fd)
{
	u64 table = POINTER(struct files_struct, POINTER(struct task_struct, task, files), fdt);

	if ((u32)fd >= FIELD(struct fdtable, table, max_fds))
		return 0;
	return WORD_AT(POINTER(struct fdtable, table, fd) + (u32)fd * sizeof(u64));
}

/* Points a call at a mount. Returns whether that is one to count. */
static __always_inline bool aim_at_mount(struct call *call, u64 vfsmount)
{
	struct super_block *super = FIELD(struct vfsmount, vfsmount, mnt_sb);

	if (!vfsmount || !holds_data(FIELD(struct super_block, super, s_magic)) ||
	    FIELD(struct super_block, super, s_flags) & SB_KERNMOUNT)
		return false;
	call->mnt = vfsmount;
	if (bpf_core_field_exists(struct mount, mnt_id_unique))
		call->mount = FIELD(struct mount, mount_of(vfsmount), mnt_id_unique);
	else /* A plain mount id is reused, so the device is mixed in. */
		call->mount = (u64)FIELD(struct super_block, super, s_dev) << 28 ^
			      FIELD(struct mount, mount_of(vfsmount), mnt_id);
	return true;
}

/* Points a call at an open file. Pipes, sockets and terminals are not counted. */
SUBPROGRAM int aim_at_file(struct call *call, u64 file)
{
	struct inode *inode = FIELD(struct file, file, f_inode);
	u32 type = FIELD(struct inode, inode, i_mode) & S_IFMT;

	if (!call || (type != S_IFREG && type != S_IFBLK && type != S_IFDIR))
		return false;
	call->file = file;
	call->inode = type == S_IFDIR ? 0 : FIELD(struct inode, inode, i_ino);
	call->generation = FIELD(struct inode, inode, i_generation);
	return aim_at_mount(call, (u64)FIELD(struct file, file, f_path.mnt));
}

/* Bounds of 256 B, 1 KiB and so on by fours; computed without branches for the verifier to follow. */
static __always_inline u64 size_bucket(u64 bytes)
{
	u64 bucket = 0;

#pragma unroll
	for (int bound = 0; bound < SIZES - 1; bound++) {
		u64 over = (256ULL << 2 * bound) - bytes;

		barrier_var(over);
		bucket += over >> 63;
	}
	return bucket;
}

/* Bounds of 10 µs, 100 µs and so on by tens. */
static __always_inline u64 latency_bucket(u64 elapsed)
{
	u64 bucket = 0, limit = 10000;

#pragma unroll
	for (int bound = 0; bound < LATENCIES - 1; bound++, limit *= 10) {
		u64 over = limit - elapsed;

		barrier_var(over);
		bucket += over >> 63;
	}
	return bucket;
}

static __always_inline bool is_failed_lookup(const struct call *call)
{
	return (call->op == OPEN || call->op == STAT) && (call->result == -ENOENT || call->result == -ENOTDIR);
}

static __always_inline u64 read_op(const struct call *call)
{
	u64 op = call->op;

	barrier_var(op);
	return op;
}

/* These two find their entry again, so that they take only numbers. */
__noinline int name_mount(u64 owner, u64 id, u64 vfsmount)
{
	struct mount_key key = { owner, id };
	struct mount_value *mount = bpf_map_lookup_elem(&mounts, &key);

	return mount ? write_mount_name(&mount->name, vfsmount) : 0;
}

__noinline int name_file(u64 owner, u64 mount, u64 file, u32 uid)
{
	u64 inode = POINTER(struct file, file, f_inode);
	struct file_key key = { owner, mount, FIELD(struct inode, inode, i_ino),
				FIELD(struct inode, inode, i_generation), uid };
	struct file_value *entry = bpf_map_lookup_elem(&files, &key);

	if (!entry)
		return 0;
	entry->program = current_program();
	return write_name(&entry->name, POINTER(struct file, file, f_path.mnt), file);
}

/* Counts what is not counted by file. */
static __always_inline int count_other(struct mount_value *mount, u64 op, s64 result, u64 elapsed)
{
	u64 index = op - OPS;

	barrier_var(index);
	if (op == PAGE_IN)
		ADD(mount->paged_in, result);
	if (op == DIRTY)
		ADD(mount->dirtied, result);
	if (index >= OTHER_OPS)
		return 0;
	ADD(mount->other_calls[index], 1);
	if (elapsed) {
		ADD(mount->other_time, elapsed);
		ADD(mount->latencies[OPEN][latency_bucket(elapsed)], 1);
	}
	return 0;
}

SUBPROGRAM int count_on_mount(const struct call *call, u64 owner, u64 elapsed)
{
	if (!call)
		return 0;

	struct mount_key key = { owner, call->mount };
	struct mount_value *mount = bpf_map_lookup_elem(&mounts, &key) ?: insert(&mounts, &key);

	if (!mount) {
		dropped(DROP_MOUNT);
		return 0;
	}
	if (!mount->name.point.ready && call->mnt)
		name_mount(owner, call->mount, call->mnt);
	if (!mount->uid)
		mount->uid = call->uid;

	u64 op = read_op(call);
	s64 result = call->result;

	if (op >= OPS)
		return count_other(mount, op, result, elapsed);
	ADD(mount->calls[op], 1);
	if (elapsed) {
		ADD(mount->time[op], elapsed);
		ADD(mount->latencies[op < OPEN ? op : OPEN][latency_bucket(elapsed)], 1);
		if (elapsed << 3 > mount->slowest)
			mount->slowest = elapsed << 3 | op;
	}
	if (result < 0) {
		ADD(mount->errors[op], 1);
		if (is_failed_lookup(call))
			ADD(mount->failed_lookups, 1);
	} else if (op <= WRITE) {
		ADD(mount->bytes[op], result);
		ADD(mount->sizes[op][size_bucket(result)], 1);
	} else if (call->created) {
		ADD(mount->creates, 1);
	}
	return 0;
}

SUBPROGRAM int count_on_file(const struct call *call, u64 owner, u64 elapsed)
{
	if (!call || !call->inode || (call->op >= OPS && call->op != NAME_ONLY))
		return 0;

	struct file_key key = { owner, call->mount, call->inode, call->generation, call->uid };
	struct file_value *file = bpf_map_lookup_elem(&files, &key);

	if (!file) {
		if (!call->file || !(file = insert(&files, &key))) {
			dropped(DROP_FILE);
			return 0;
		}
		name_file(owner, call->mount, call->file, call->uid);
	}

	u64 op = read_op(call);

	if (op >= OPS)
		return 0;
	ADD(file->calls[op], 1);
	if (elapsed) {
		ADD(file->time, elapsed);
		if (elapsed << 3 > file->slowest)
			file->slowest = elapsed << 3 | op;
	}
	if (call->result < 0) {
		ADD(file->errors, 1);
	} else if (op <= WRITE) {
		ADD(file->bytes[op], call->result);
	} else if (op == OPEN) {
		ADD(file->creates, call->created);
		ADD(file->searched, call->searched);
	}
	return 0;
}

SUBPROGRAM int count_in_slice(const struct call *call, u64 now)
{
	if (!call || call->op > READLINK)
		return 0;

	struct slice_key key = { call->account, now >> SLICE_SHIFT };
	struct slice_value *slice = bpf_map_lookup_elem(&slices, &key) ?: insert(&slices, &key);
	u64 op = read_op(call);

	if (!slice)
		return 0;
	if (op > WRITE) {
		ADD(slice->metadata_calls, 1);
		return 0;
	}
	ADD(slice->data_calls, 1);
	if (call->result > 0)
		ADD(slice->bytes[op], call->result);
	return 0;
}

SUBPROGRAM int count(const struct call *call)
{
	if (!call)
		return 0;

	u64 now = call->started || call->account ? bpf_ktime_get_ns() : 0;
	u64 elapsed = call->started ? now - call->started ?: 1 : 0;

	if (WATCHES_JOBS && call->job) {
		u64 timed = config.time_jobs ? elapsed : 0;

		count_on_mount(call, call->job, timed);
		count_on_file(call, call->job, timed);
	}
	if (call->account) {
		count_on_mount(call, call->account, elapsed);
		count_on_file(call, call->account, elapsed);
		count_in_slice(call, now);
	}
	return 0;
}

/* Fills in whose a call is. Returns whether it is anyone's. */
static __always_inline bool identify(struct call *call, u64 job, struct thread *thread)
{
	call->job = job;
	call->account = thread ? thread->account : 0;
	if (!call->job && !call->account)
		return false;
	call->uid = bpf_get_current_uid_gid();
	return true;
}

/* Starts the account of a call that has just returned. Returns whether to count it. */
static __always_inline bool begin(struct call *call, s64 result)
{
	u64 job = current_job();
	struct thread *thread = (job && config.time_jobs) || any_account_is_open() ? current_thread(0) : 0;

	call->result = result;
	if (thread) {
		call->started = thread->started;
		thread->started = 0;
	}
	/* A call that will be restarted is counted when it really returns. */
	return (result > -ERESTARTSYS || result < -MAX_ERRNO) && identify(call, job, thread);
}

/* Notes when a call begins, and the path that it names, which cannot be read once it is stuck. */
static __always_inline int start_clock(u64 path)
{
	struct thread *thread = watched_thread(config.time_jobs);

	if (!thread)
		return 0;
	if (path && WATCHES_JOBS)
		bpf_probe_read_user_str(thread->path, sizeof(thread->path), (void *)path);
	thread->started = bpf_ktime_get_ns();
	return 0;
}

static __always_inline int count_file(struct call *call, enum op op, u64 file)
{
	call->op = op;
	return aim_at_file(call, file) ? count(call) : 0;
}
