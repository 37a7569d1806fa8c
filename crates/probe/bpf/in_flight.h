/*
 * Calls that have not returned. User space runs this over every task when it wants to know, so it
 * costs a call nothing, and also finds the calls that were stuck before the probe was loaded.
 */
#pragma once
#include "hooks.h"

/* Asleep, and neither stopped nor frozen. */
static __always_inline bool is_waiting(struct task_struct *task)
{
	u32 state = bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state) : BPF_CORE_READ(task, state);

	return state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE);
}

/* Each of these adds to the description, and returns whether the call is on a file. */
__noinline int describe_mount(u64 vfsmount)
{
	u32 first = 0;
	struct call_in_flight *described_call = bpf_map_lookup_elem(&described, &first);
	struct call call = {};

	if (!described_call || !aim_at_mount(&call, vfsmount))
		return false;
	write_mount_name(&described_call->mount, vfsmount);
	return true;
}

__noinline int describe_file(u64 file)
{
	u32 first = 0;
	struct call_in_flight *described_call = bpf_map_lookup_elem(&described, &first);
	struct call call = {};

	if (!described_call || !aim_at_file(&call, file))
		return false;
	write_name(&described_call->file, call.mnt, file);
	return describe_mount(call.mnt);
}

/* A task that is inside the kernel's walk of a path, for whatever call. */
static __always_inline bool describe_walk(struct call_in_flight *call, struct nameidata *walk)
{
	u32 type = BPF_CORE_READ(walk, path.dentry, d_inode, i_mode) & S_IFMT;

	/* Opening a named pipe or a terminal waits for its other end. */
	if (type == S_IFIFO || type == S_IFCHR)
		return false;
	read_text(call->path, sizeof(call->path), untyped(BPF_CORE_READ(walk, name)));
	return describe_mount((u64)BPF_CORE_READ(walk, path.mnt));
}

/* A task that has walked its path, and waits for what it asked of the file. */
static __always_inline bool describe_path(struct call_in_flight *call, u64 task, struct thread *thread,
					  const struct named_path *path)
{
	char *copy = call->path;

	if (thread && thread->started && path->text)
		bpf_probe_read_kernel_str(call->path, sizeof(call->path), thread->path);
	if (!call->path[0] && path->use.folder != AT_FDCWD)
		return describe_file(file_of_task(task, path->use.folder));
	if (config.sees_walks && thread && thread->walked)
		return describe_mount(thread->walked);
	/* With no copy of the path the mount stays unnamed. */
	if (!call->path[0])
		return true;
	return describe_mount(~(u64)UNSURE & mount_reached(task, file_of_task(task, path->use.folder), untyped(&copy),
							   path->use.follows_last));
}

static __always_inline bool describe_syscall(struct call_in_flight *call, u64 task, struct thread *thread)
{
	struct pt_regs *regs = saved_registers(task);
	struct nameidata *walk = BPF_CORE_READ((struct task_struct *)task, nameidata);
	bool is_32_bit = BPF_CORE_READ((struct task_struct *)task, THREAD_FLAGS) & FLAG_32_BIT;
	syscall_t *syscall = syscall_numbered(SYSCALL_NUMBER(regs, BPF_CORE_READ), is_32_bit);
	enum form form = syscall->form;

	call->op = form == IGNORED ? NAME_ONLY : syscall->op;
	if (walk)
		return describe_walk(call, walk);
	/* A lock waits for another process, and not for the file system. */
	if (form == IGNORED || form >= AIO_SUBMIT || call->op == LOCK || !HAS_NO_RESULT_YET(regs, BPF_CORE_READ))
		return false;

	struct arguments arguments = { SYSCALL_ARGS(regs, BPF_CORE_READ) };

	if (is_32_bit)
		arguments = (struct arguments){ SYSCALL_ARGS_32(regs, BPF_CORE_READ) };
	if (form == ON_FD)
		return describe_file(file_of_task(task, arguments.at[0]));
	if (form == SENDFILE || form == SPLICE) {
		u64 from = file_of_task(task, form == SPLICE ? arguments.at[0] : arguments.at[1]);
		u64 to = file_of_task(task, form == SPLICE ? arguments.at[2] : arguments.at[0]);

		/* A copy to or from a pipe or socket may be waiting for that. */
		return describe_file(from) && describe_file(to);
	}

	struct named_path path = path_named(form, syscall, arguments.at);

	return describe_path(call, task, thread, &path);
}

SEC("iter/task")
int flight_list(struct bpf_iter__task *context)
{
	struct task_struct *typed = context->task;
	u32 first = 0;
	struct call_in_flight *call = bpf_map_lookup_elem(&described, &first);

	if (!typed || !call)
		return 0;

	u64 task = untyped(&typed);

	if (!task || !is_waiting((void *)task) || !(call->job = job_in(0, task) ?: job_in(1, task)))
		return 0;

	struct thread *thread = thread_at(&typed, 0);

	call->thread = task;
	call->started = thread ? thread->started : 0;
	call->sleeps = BPF_CORE_READ((struct task_struct *)task, nvcsw);
	call->uid = BPF_CORE_READ((struct task_struct *)task, real_cred, uid.val);
	call->mount.point.ready = call->file.ready = call->path[0] = 0;
	if (describe_syscall(call, task, thread))
		bpf_seq_write(context->meta->seq, call, sizeof(*call));
	return 0;
}
