/*
 * The least that counts one cgroup's preads by mount on the system-call hooks: one constant cgroup,
 * one call, no files, no histograms. Built with -DCGROUP=id -DPREAD=number, and -DTIMED for latency.
 */
#include "kernel.h"

struct totals { u64 calls, bytes, time; };

struct {
	__uint(type, HASH);
	__uint(max_entries, 1024);
	__type(key, u32);
	__type(value, struct totals);
} mounts SEC(".maps");

#ifdef TIMED
struct {
	__uint(type, TASK_STORAGE);
	__uint(map_flags, NO_PREALLOC);
	__type(key, int);
	__type(value, u64);
} starts SEC(".maps");

SEC("tp_btf/sys_enter")
int enter(u64 *args)
{
	if (args[1] != PREAD || bpf_get_current_cgroup_id() != CGROUP)
		return 0;

	u64 *start = bpf_task_storage_get(&starts, bpf_get_current_task_btf(), 0, CREATE);

	if (start)
		*start = bpf_ktime_get_ns();
	return 0;
}
#endif

SEC("tp_btf/sys_exit")
int leave(u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (SYSCALL_NUMBER(regs, DIRECTLY) != PREAD || bpf_get_current_cgroup_id() != CGROUP)
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();
	u64 arguments[] = SYSCALL_ARGS(regs, DIRECTLY);
	struct file **table = BPF_CORE_READ(task, files, fdt, fd), *file;

	bpf_probe_read_kernel(&file, sizeof(file), table + (u32)arguments[0]);

	struct mount *mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt);
	u32 id = BPF_CORE_READ(mount, mnt_id);
	struct totals *totals = bpf_map_lookup_elem(&mounts, &id), zeros = {};

	if (!totals)
		return bpf_map_update_elem(&mounts, &id, &zeros, BPF_NOEXIST);
	__sync_fetch_and_add(&totals->calls, 1);
	__sync_fetch_and_add(&totals->bytes, args[1]);
#ifdef TIMED
	u64 *start = bpf_task_storage_get(&starts, task, 0, 0);

	if (start)
		__sync_fetch_and_add(&totals->time, bpf_ktime_get_ns() - *start);
#endif
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
