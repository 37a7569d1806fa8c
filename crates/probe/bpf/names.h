/*
 * Paths, found in the kernel when an entry is made. They are right inside containers, and for a
 * process that is gone before user space looks.
 */
#pragma once
#include "maps.h"

#define PATH_STEPS 48

struct walk { u64 mount, dentry; u32 start; };

static __always_inline u64 mount_of(u64 vfsmount)
{
	return vfsmount - bpf_core_field_offset(struct mount, mnt);
}

/* Moves one folder or mount towards the root. Returns 1 at the root, and -1 when out of room. */
SUBPROGRAM int walk_up(struct walk *walk, struct name *name)
{
	if (!walk || !name)
		return -1;

	struct mount *mount = (void *)walk->mount;
	struct dentry *dentry = (void *)walk->dentry, *parent = BPF_CORE_READ(dentry, d_parent);

	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root) || dentry == parent) {
		walk->mount = (u64)BPF_CORE_READ(mount, mnt_parent);
		walk->dentry = (u64)BPF_CORE_READ(mount, mnt_mountpoint);
		return walk->mount == (u64)mount;
	}

	u32 length = BPF_CORE_READ(dentry, d_name.len) & 255;

	if (length >= walk->start)
		return -1;
	walk->start -= length + 1;
	walk->dentry = (u64)parent;

	char *slash = &name->text[walk->start & (PATH_BYTES - 1)];

	*slash = '/';
	bpf_probe_read_kernel(slash + 1, length, BPF_CORE_READ(dentry, d_name.name));
	return 0;
}

/* Names a file, or with none the point where `vfsmount` is mounted. `ready` is 2 if it was cut. */
static __always_inline int write_name(struct name *name, u64 vfsmount, u64 file)
{
	struct walk walk = { .mount = mount_of(vfsmount), .start = PATH_BYTES };
	int end = 0;

	walk.dentry = file ? (u64)BPF_CORE_READ((struct file *)file, f_path.dentry)
			   : (u64)BPF_CORE_READ((struct vfsmount *)vfsmount, mnt_root);
#pragma nounroll
	for (int step = 0; step < PATH_STEPS && !end; step++)
		end = walk_up(&walk, name);
	name->start = walk.start;
	barrier();
	name->ready = end == 1 ? 1 : 2;
	return 0;
}

/*
 * `regatta run --preload` mounts hundreds of single files within its mirror, each by a name that
 * begins with COPY_PREFIX in crates/preload/src/mirror.rs. Gives the mirror for one of those.
 */
static __always_inline u64 mirror_or_self(u64 vfsmount)
{
	/* "regatta-" and "cached-", as little-endian words. */
	const u64 prefix[2] = { 0x2d61747461676572, 0x2d646568636163 };
	struct mount *mount = (void *)mount_of(vfsmount);
	u64 start[2] = {};

	bpf_probe_read_kernel_str(start, sizeof(start), BPF_CORE_READ(mount, mnt.mnt_root, d_name.name));
	if (start[0] != prefix[0] || start[1] != prefix[1])
		return vfsmount;
	return (u64)BPF_CORE_READ(mount, mnt_parent) + bpf_core_field_offset(struct mount, mnt);
}

/* Names a mount: where it is, its type, and what is mounted. */
static __always_inline int write_mount_name(struct mount_name *name, u64 counted)
{
	u64 vfsmount = mirror_or_self(counted);
	struct super_block *super = BPF_CORE_READ((struct vfsmount *)vfsmount, mnt_sb);
	struct mount *mount = (void *)mount_of(vfsmount);

	name->device = BPF_CORE_READ(super, s_dev);
	bpf_probe_read_kernel_str(name->type, sizeof(name->type), BPF_CORE_READ(super, s_type, name));
	bpf_probe_read_kernel_str(name->subtype, sizeof(name->subtype), BPF_CORE_READ(super, s_subtype));
	bpf_probe_read_kernel_str(name->source, sizeof(name->source), BPF_CORE_READ(mount, mnt_devname));
	return write_name(&name->point, vfsmount, 0);
}

/* Tells programs apart within one owner. */
static __always_inline u64 current_program(void)
{
	struct file *file = CURRENT(mm, exe_file);
	struct inode *inode = THROUGH(file, f_inode);
	struct super_block *super = THROUGH(inode, i_sb);

	return THROUGH(inode, i_ino) ^ (u64)THROUGH(super, s_dev) << 32;
}

/* The current process's id as user space sees it, or 0 if it is outside that pid namespace. */
__noinline int visible_pid(void)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), group_leader, thread_pid);
	struct upid *number = (void *)pid + bpf_core_field_offset(struct pid, numbers);
	u32 deepest = BPF_CORE_READ(pid, level);

	for (u32 level = 0; level < 6 && level <= deepest; level++) {
		if (BPF_CORE_READ(number, ns, ns.inum) == config.pid_namespace)
			return BPF_CORE_READ(number, nr);
		number = (void *)number + bpf_core_type_size(struct upid);
	}
	return 0;
}

/* Tells user space of an event; returns whether there was room. */
__noinline int notify(u32 event, u64 subject, u64 detail, u64 name)
{
	struct notice *notice = bpf_ringbuf_reserve(&notices, sizeof(*notice), 0);

	if (!notice)
		return false;
	notice->event = event;
	notice->pid = visible_pid();
	notice->subject = subject;
	notice->detail = detail;
	bpf_probe_read_kernel_str(notice->name, sizeof(notice->name), (void *)name);
	/* Sent first, so that it cannot arrive after user space has answered with SIGCONT. */
	if (event == LIBRARY_MAPPED && notice->pid)
		bpf_send_signal(SIGSTOP);
	bpf_ringbuf_submit(notice, 0);
	return true;
}
