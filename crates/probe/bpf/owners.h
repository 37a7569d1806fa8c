/* Whose a call is: following cgroups as they come and go, and accounts across fork and exec. */
#pragma once
#include "names.h"

#define WATCHES_JOBS (config.controllers[0] != NO_TREE)

static __always_inline u64 id_of_cgroup(u64 cgroup)
{
	return FIELD(struct kernfs_node, POINTER(struct cgroup, cgroup, kn), id);
}

/* The job, in one of the two hierarchies, of a task or with none of the current one. */
static __always_inline u64 job_in(int tree, u64 task)
{
	int controller = config.controllers[tree];
	u64 owner = (u64)config.hierarchies[tree] << 56;

	if (controller == NO_TREE)
		return 0;
	if (controller == UNIFIED_TREE && !task) {
		owner |= bpf_get_current_cgroup_id();
	} else {
		u64 set = POINTER(struct task_struct, task ?: bpf_get_current_task(), cgroups);
		u64 states = set + bpf_core_field_offset(struct css_set, subsys);

		if (controller == UNIFIED_TREE)
			owner |= id_of_cgroup(POINTER(struct css_set, set, dfl_cgrp));
		else
			owner |= id_of_cgroup(POINTER(struct cgroup_subsys_state,
						      WORD_AT(states + controller * sizeof(u64)), cgroup));
	}

	u32 *counted = bpf_map_lookup_elem(&cgroups, &owner);

	return counted && *counted ? owner : 0;
}

static __always_inline u64 current_job(void)
{
	return job_in(0, 0) ?: job_in(1, 0);
}

#ifdef PORTABLE
/* The state of a task, given where a program's context holds the pointer to it. */
static __always_inline struct thread *thread_at(void *pointer, u64 flags)
{
	u64 task = untyped(pointer);

	return bpf_map_lookup_elem(&threads, &task) ?: flags ? insert(&threads, &task) : 0;
}

static __always_inline struct thread *current_thread(u64 flags)
{
	u64 task = bpf_get_current_task();

	return bpf_map_lookup_elem(&threads, &task) ?: flags ? insert(&threads, &task) : 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *args)
{
	u64 task = bpf_get_current_task();

	bpf_map_delete_elem(&threads, &task);
	return 0;
}
#else
static __always_inline struct thread *thread_at(void *pointer, u64 flags)
{
	return bpf_task_storage_get(&threads, *(struct task_struct **)pointer, 0, flags);
}

static __always_inline struct thread *current_thread(u64 flags)
{
	return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), 0, flags);
}
#endif

/* The registers that a task saved when it entered the kernel. They lie at the top of its stack. */
static __always_inline struct pt_regs *saved_registers(u64 task)
{
	u64 stack_bytes = config.page_bytes > 16384 ? config.page_bytes : 16384;
	u64 offset = stack_bytes - bpf_core_type_size(struct pt_regs);

	/* Newer kernels may pad the top, and have a helper that knows. */
	if (config.has_task_pt_regs) {
		long own = bpf_task_pt_regs(bpf_get_current_task_btf());

		offset = untyped(&own) - POINTER(struct task_struct, bpf_get_current_task(), stack);
	}
	return (void *)(POINTER(struct task_struct, task, stack) + offset);
}

/* While none is, most calls are spared a look at their thread. */
static __always_inline bool any_account_is_open(void)
{
	u32 first = 0, *count = bpf_map_lookup_elem(&open_accounts, &first);

	return count && *count;
}

/* The current thread's state if it is watched and has a use for one. */
static __always_inline struct thread *watched_thread(bool jobs_too)
{
	struct thread *thread = any_account_is_open() ? current_thread(0) : 0;

	if (thread && thread->account)
		return thread;
	return jobs_too && current_job() ? current_thread(CREATE) : 0;
}

static __always_inline bool wants(struct thread *thread, u32 want)
{
	u64 account = thread ? thread->account : 0;
	u32 *wanted = account ? bpf_map_lookup_elem(&accounts, &account) : 0;

	return wanted && *wanted & want;
}

/* Puts the current thread on an account, if `file` is its enrolment file. */
__noinline int join_account(u64 file)
{
	struct inode *inode = BPF_CORE_READ((struct file *)file, f_inode);
	u64 account = ACCOUNT | BPF_CORE_READ(inode, i_ino);

	if (!bpf_map_lookup_elem(&accounts, &account) || BPF_CORE_READ(inode, i_sb, s_dev) != config.enrolment_device)
		return 0;

	struct thread *thread = current_thread(CREATE);

	if (thread)
		thread->account = account;
	else
		dropped(DROP_TASK);
	return 0;
}

/* Unlike sched_process_fork, this also fires for the threads that io_uring starts. */
SEC("tp_btf/task_newtask")
int on_fork(u64 *args)
{
	struct thread *parent = current_thread(0), *child;

	if (!parent || !parent->account)
		return 0;
	child = thread_at(args, CREATE);
	if (child)
		child->account = parent->account;
	else
		dropped(DROP_TASK);
	return 0;
}

/* Names the program that the current process has just started, unless its owner knows it. */
__noinline int name_program(u64 owner, u64 invoked)
{
	struct program_key key = { owner, current_program() };
	struct program_value *program = insert(&programs, &key);
	struct file *file = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm, exe_file);

	if (!program || program->name.ready)
		return 0;
	bpf_probe_read_kernel_str(program->invoked, sizeof(program->invoked), (void *)invoked);
	return write_name(&program->name, (u64)BPF_CORE_READ(file, f_path.mnt), (u64)file);
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *args)
{
	struct linux_binprm *binprm = (void *)untyped(args + 2);
	struct thread *thread = current_thread(0);
	u64 invoked = (u64)BPF_CORE_READ(binprm, interp);
	u64 job = config.name_job_programs ? current_job() : 0;

	if (job)
		name_program(job, invoked);
	if (!thread || !thread->account)
		return 0;
	/* What a set-uid program opens is not for the user who started it to see. */
	if (BPF_CORE_READ_BITFIELD_PROBED(binprm, secureexec) && !wants(thread, WANT_SETUID))
		thread->account = 0;
	else
		name_program(thread->account, invoked);
	return 0;
}

static __always_inline u64 cgroup_owner(struct cgroup *cgroup)
{
	return (u64)BPF_CORE_READ(cgroup, root, hierarchy_id) << 56 | BPF_CORE_READ(cgroup, kn, id);
}

/* This runs before mkdir returns, so a job is counted from its first call. */
SEC("tp_btf/cgroup_mkdir")
int job_cgroup_made(u64 *args)
{
	struct cgroup *cgroup = (void *)untyped(args);
	u64 owner = cgroup_owner(cgroup), parent = cgroup_owner(BPF_CORE_READ(cgroup, self.parent, cgroup));
	u32 counted = true;

	if (!bpf_map_lookup_elem(&cgroups, &parent))
		return 0;
	if (bpf_map_update_elem(&cgroups, &owner, &counted, 0) ||
	    !notify(CGROUP_MADE, owner, parent, (u64)BPF_CORE_READ(cgroup, kn, name)))
		dropped(DROP_CGROUP);
	return 0;
}

SEC("tp_btf/cgroup_rmdir")
int job_cgroup_removed(u64 *args)
{
	u64 owner = cgroup_owner((void *)untyped(args));

	if (!bpf_map_delete_elem(&cgroups, &owner) && !notify(CGROUP_REMOVED, owner, 0, 0))
		dropped(DROP_CGROUP);
	return 0;
}
