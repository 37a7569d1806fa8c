/* Calls that name a path. Most leave no open file, so their mount has to be found another way. */
#pragma once
#include "count.h"

/* Asks user space for the mount points of a namespace, once. */
static __always_inline void ask_for_mounts(u32 namespace)
{
	u32 asked = true;

	if (!bpf_map_update_elem(&namespaces, &namespace, &asked, BPF_NOEXIST) &&
	    !notify(NAMESPACE_SEEN, namespace, 0, 0))
		bpf_map_delete_elem(&namespaces, &namespace);
}

/* Aims a call at the longest mount point that begins an absolute path. */
static __always_inline bool aim_at_prefix(struct call *call, struct path_key *path, long length)
{
	u32 namespace = current()->nsproxy->mnt_ns->ns.inum;
	u64 *mount;

	if (length < 1 || length > TEXT_BYTES)
		return false;
	/* Mount points are stored with a final slash, so that /data does not match /database. */
	path->text[length - 1] = '/';
	path->bits = 8 * (sizeof(namespace) + length);
	path->namespace = namespace;
	mount = bpf_map_lookup_elem(&prefixes, &path->bits);
	path->namespace = 0;
	if (!mount) {
		ask_for_mounts(namespace);
		/* Until the answer comes, the mounts that user space itself sees stand in. */
		mount = bpf_map_lookup_elem(&prefixes, &path->bits);
	}
	path->text[length - 1] = 0;
	path->bits = 0;
	if (!mount || !*mount)
		return false;
	call->mount = BY_PREFIX | *mount;
	return true;
}

static __always_inline void note_missing(const struct path_key *path)
{
	u64 *times = bpf_map_lookup_elem(&missing, path) ?: insert(&missing, path);

	if (times)
		ADD(*times, 1);
	else
		dropped(DROP_PATH);
}

/* Aims a call at the mount of a folder's descriptor, or of the working folder. */
__noinline int aim_at_folder(struct call *call, int fd)
{
	u64 vfsmount = fd == AT_FDCWD ? (u64)BPF_CORE_READ(current(), fs, pwd.mnt)
				      : (u64)BPF_CORE_READ((struct file *)file_at(fd), f_path.mnt);

	return call && aim_at_mount(call, vfsmount);
}

__noinline int aim_at_walked(struct call *call, u64 vfsmount)
{
	return call && aim_at_mount(call, vfsmount);
}

/* Aims a call at the mount of a path, and notes the path if it was not found. */
__noinline int aim_at_path(struct call *call, int fd, u64 text, int in_kernel)
{
	struct path_key path = {};
	struct thread *thread = current_thread(0);
	long length = in_kernel ? bpf_probe_read_kernel_str(path.text, TEXT_BYTES, (void *)text)
				: bpf_probe_read_user_str(path.text, TEXT_BYTES, (void *)text);
	u64 walked = thread ? thread->walked : 0;

	if (!call)
		return false;
	if (thread)
		thread->walked = 0;
	/* An empty path means the descriptor itself: this is how the C library does fstat. */
	if (!path.text[0] && fd != AT_FDCWD)
		return aim_at_file(call, file_at(fd));
	if (thread && call->op == STAT)
		thread->searched++;
	if (!(config.vfs && walked ? aim_at_walked(call, walked)
	      : path.text[0] == '/' ? aim_at_prefix(call, &path, length)
				    : aim_at_folder(call, fd)))
		return false;
	if (is_failed_lookup(call)) {
		path.uid = call->uid;
		if ((path.owner = call->job))
			note_missing(&path);
		path.program = current_program();
		if ((path.owner = call->account))
			note_missing(&path);
	}
	return true;
}

static __always_inline int count_path(struct call *call, enum op op, int fd, u64 text, bool in_kernel)
{
	call->op = op;
	return aim_at_path(call, fd, text, in_kernel) ? count(call) : 0;
}

__noinline int count_opened(struct call *call, u64 file)
{
	struct thread *thread = current_thread(0);

	if (!call || !aim_at_file(call, file))
		return 0;
	call->op = OPEN;
	call->created = !!(BPF_CORE_READ((struct file *)file, f_mode) & FMODE_CREATED);

	struct opened_key key = { call->job, call->account, call->inode,
				  BPF_CORE_READ((struct file *)file, f_inode, i_sb, s_dev) };
	u64 mount = call->mount;

	if (call->inode)
		bpf_map_update_elem(&opened, &key, &mount, 0);
	if (thread && call->inode) {
		call->searched = thread->searched;
		thread->searched = 0;
	}
	return count(call);
}
