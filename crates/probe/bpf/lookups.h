/* Calls that name a path. Most leave no open file, so their mount has to be found another way. */
#pragma once
#include "count.h"
#include "dcache.h"

/* How a call treats its path, in few enough bytes to be passed as a number. */
union path_use {
	u64 bits;
	struct {
		int folder;
		u8 op, follows_last;
		u8 answer_kind; /* an `enum answer` */
	};
};

/* A path as a call names it, and where the call tells the file's device if it succeeds. */
struct named_path { u64 text, answer; union path_use use; };

/* Adds a path that was not found to an owner's list. */
__noinline int note_missing(u64 owner, u64 mount, u64 text)
{
	struct path_key path = { owner, current_program(), mount, bpf_get_current_uid_gid() };

	read_text(path.text, sizeof(path.text), text);

	u64 *times = bpf_map_lookup_elem(&missing, &path) ?: insert(&missing, &path);

	if (times)
		ADD(*times, 1);
	else
		dropped(DROP_PATH);
	return 0;
}

/*
 * The descriptor that a path stands for, or AT_FDCWD. An empty path is the call's own descriptor,
 * which is how the C library does fstat; and it does lchmod by way of /proc/self/fd/N.
 */
__noinline int descriptor_named(u64 address, int folder, int follows_last)
{
	enum { PREFIX = sizeof("/proc/self/fd/") - 1 };
	union { char letters[24]; u64 words[3]; } text = {};
	int fd = 0;

	read_text(text.letters, sizeof(text), address);
	if (!text.letters[0])
		return folder;
	if (!follows_last || text.words[0] != 0x65732f636f72702f /* "/proc/se" */ ||
	    text.words[1] << 16 != 0x2f64662f666cULL << 16 /* "lf/fd/" */)
		return AT_FDCWD;
#pragma unroll
	for (int at = PREFIX; at < PREFIX + 8; at++) {
		u8 digit = text.letters[at] - '0';

		if (digit > 9)
			return text.letters[at] || at == PREFIX ? AT_FDCWD : fd;
		fd = 10 * fd + digit;
	}
	return AT_FDCWD;
}

/* The device that a stat gave its caller, packed as the kernel packs its own. */
__noinline u32 device_answered(u64 answer, u32 kind)
{
	enum { STATX_DEVICE = 136 };
	u32 words[2] = {};

	bpf_probe_read_user(words, sizeof(words), (void *)answer + (kind == STATX_ANSWER ? STATX_DEVICE : 0));
	if (kind == STATX_ANSWER)
		return words[0] << 20 | words[1];
	return (words[0] & 0xfff00) << 12 | (words[0] & 0xff) | (words[0] >> 12 & 0xfff00);
}

/* Aims a call at the mount of a path, and notes the path if it was not found. */
static __always_inline bool aim_at_path(struct call *call, const struct named_path *path, bool sees_walks)
{
	struct thread *thread = current_thread(0);
	u64 reached = sees_walks && thread ? thread->walked : 0;

	if (thread)
		thread->walked = 0;

	int fd = descriptor_named(path->text, path->use.folder, path->use.follows_last);

	if (fd != AT_FDCWD)
		return aim_at_file(call, file_at(fd));
	if (thread && call->op == STAT)
		thread->searched++;
	if (!sees_walks)
		reached = mount_reached(bpf_get_current_task(), file_at(path->use.folder), path->text, path->use.follows_last);
	if (!aim_at_mount(call, reached & ~(u64)UNSURE))
		return false;
	if (reached & UNSURE && path->use.answer_kind && !call->result) {
		u32 device = device_answered(path->answer, path->use.answer_kind);

		if (device != FIELD(struct super_block, POINTER(struct vfsmount, call->mnt, mnt_sb), s_dev))
			call->mount = BY_DEVICE | device;
	}
	return true;
}

static __always_inline int count_path(u64 text, u64 answer, u64 use, s64 result, bool sees_walks)
{
	struct named_path path = { text, answer, { use } };
	struct call call = { .op = path.use.op };

	if (!begin(&call, result) || !aim_at_path(&call, &path, sees_walks))
		return 0;
	if (is_failed_lookup(&call) && call.job)
		note_missing(call.job, call.mount, text);
	if (is_failed_lookup(&call) && call.account)
		note_missing(call.account, call.mount, text);
	return count(&call);
}

/* One for each hook set, so that the many programs of the VFS set are spared verifying dcache.h. */
__noinline int count_walked_path(u64 text, u64 use, s64 result)
{
	return count_path(text, 0, use, result, true);
}

__noinline int count_unwalked_path(u64 text, u64 answer, u64 use, s64 result)
{
	return count_path(text, answer, use, result, false);
}

/* Aims a call at the file that it opened, and remembers that file's mount for its page faults. */
static __always_inline bool aim_at_opened(struct call *call, u64 file)
{
	struct thread *thread = current_thread(0);

	if (!aim_at_file(call, file))
		return false;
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
	return true;
}

__noinline int count_opened(u64 file)
{
	struct call call = {};

	return begin(&call, 0) && aim_at_opened(&call, file) ? count(&call) : 0;
}
