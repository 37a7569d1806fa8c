/* Whose a call is: following cgroups as they come and go, and accounts across fork and exec. */
#pragma once
#include "names.h"

#define WATCHES_JOBS (config.controllers[0] != NO_TREE)

static __always_inline u64 job_in(int tree)
{
	int controller = config.controllers[tree];
	u64 owner = (u64)config.hierarchies[tree] << 56, state = 0;

	if (controller == NO_TREE)
		return 0;
	if (controller == UNIFIED_TREE) {
		owner |= bpf_get_current_cgroup_id();
	} else {
		bpf_probe_read_kernel(&state, sizeof(state),
				      (void *)current()->cgroups + bpf_core_field_offset(struct css_set, subsys) +
					      controller * sizeof(state));
		struct cgroup *cgroup = FIELD(struct cgroup_subsys_state, state, cgroup);
		struct kernfs_node *node = FIELD(struct cgroup, cgroup, kn);

		owner |= FIELD(struct kernfs_node, node, id);
	}

	u32 *counted = bpf_map_lookup_elem(&cgroups, &owner);

	return counted && *counted ? owner : 0;
}

static __always_inline u64 current_job(void)
{
	return job_in(0) ?: job_in(1);
}

static __always_inline struct thread *current_thread(u64 flags)
{
	return bpf_task_storage_get(&threads, current(), 0, flags);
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

/* Puts the current thread on an account, if `file` is its ticket. */
__noinline int present_ticket(u64 file)
{
	struct inode *inode = BPF_CORE_READ((struct file *)file, f_inode);
	u64 account = ACCOUNT | BPF_CORE_READ(inode, i_ino);

	if (!bpf_map_lookup_elem(&accounts, &account) || BPF_CORE_READ(inode, i_sb, s_dev) != config.ticket_device)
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
	child = bpf_task_storage_get(&threads, (struct task_struct *)args[0], 0, CREATE);
	if (child)
		child->account = parent->account;
	else
		dropped(DROP_TASK);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *args)
{
	struct linux_binprm *binprm = (void *)args[2];
	struct thread *thread = current_thread(0);

	if (!thread || !thread->account)
		return 0;
	/* What a set-uid program opens is not for the user who started it to see. */
	if (BPF_CORE_READ_BITFIELD_PROBED(binprm, secureexec) && !wants(thread, WANT_SETUID)) {
		thread->account = 0;
		return 0;
	}

	struct program_key key = { thread->account, current_program() };
	struct program_value *program = insert(&programs, &key);
	struct file *file = BPF_CORE_READ(current(), mm, exe_file);

	if (program && !program->name.ready) {
		bpf_probe_read_kernel_str(program->invoked, sizeof(program->invoked), binprm->interp);
		write_name(&program->name, (u64)BPF_CORE_READ(file, f_path.mnt), (u64)file);
	}
	return 0;
}

static __always_inline u64 cgroup_owner(struct cgroup *cgroup)
{
	return (u64)BPF_CORE_READ(cgroup, root, hierarchy_id) << 56 | BPF_CORE_READ(cgroup, kn, id);
}

/* This runs before mkdir returns, so a job is counted from its first call. */
SEC("raw_tp/cgroup_mkdir")
int job_cgroup_made(u64 *args)
{
	struct cgroup *cgroup = (void *)args[0];
	u64 owner = cgroup_owner(cgroup), parent = cgroup_owner(BPF_CORE_READ(cgroup, self.parent, cgroup));
	u32 counted = true;

	if (!bpf_map_lookup_elem(&cgroups, &parent))
		return 0;
	if (bpf_map_update_elem(&cgroups, &owner, &counted, 0) ||
	    !notify(CGROUP_MADE, owner, parent, (u64)BPF_CORE_READ(cgroup, kn, name)))
		dropped(DROP_CGROUP);
	return 0;
}

SEC("raw_tp/cgroup_rmdir")
int job_cgroup_removed(u64 *args)
{
	u64 owner = cgroup_owner((void *)args[0]);

	if (!bpf_map_delete_elem(&cgroups, &owner) && !notify(CGROUP_REMOVED, owner, 0, 0))
		dropped(DROP_CGROUP);
	return 0;
}
