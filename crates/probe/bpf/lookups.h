/* Calls that name a path. Most leave no open file, so their mount has to be found another way. */
#pragma once
#include "count.h"
#include "dcache.h"

/* A path as a call names it. */
struct named_path {
	u64 text;
	/* Where the call tells the file's device if it succeeds, and how; see `enum answer`. */
	u64 answer;
	int folder;
	u8 answer_kind, follows_last;
};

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
SUBPROGRAM int aim_at_path(struct call *call, const struct named_path *path)
{
	struct thread *thread = current_thread(0);
	u64 reached = config.sees_walks && thread ? thread->walked : 0;

	if (!call || !path)
		return false;
	if (thread)
		thread->walked = 0;

	int fd = descriptor_named(path->text, path->folder, path->follows_last);

	if (fd != AT_FDCWD)
		return aim_at_file(call, file_at(fd));
	if (thread && call->op == STAT)
		thread->searched++;
	if (!reached)
		reached = mount_reached(bpf_get_current_task(), file_at(path->folder), path->text, path->follows_last);
	if (!aim_at_mount(call, reached & ~(u64)UNSURE))
		return false;
	if (reached & UNSURE && path->answer_kind && !call->result) {
		u32 device = device_answered(path->answer, path->answer_kind);

		if (device != FIELD(struct super_block, POINTER(struct vfsmount, call->mnt, mnt_sb), s_dev))
			call->mount = BY_DEVICE | device;
	}
	return true;
}

static __always_inline int count_path(struct call *call, enum op op, const struct named_path *path)
{
	call->op = op;
	if (!aim_at_path(call, path))
		return 0;
	if (is_failed_lookup(call) && call->job)
		note_missing(call->job, call->mount, path->text);
	if (is_failed_lookup(call) && call->account)
		note_missing(call->account, call->mount, path->text);
	return count(call);
}

/* Aims a call at the file that it opened, and remembers that file's mount for its page faults. */
SUBPROGRAM int aim_at_opened(struct call *call, u64 file)
{
	struct thread *thread = current_thread(0);

	if (!call || !aim_at_file(call, file))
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

static __always_inline int count_opened(struct call *call, u64 file)
{
	return aim_at_opened(call, file) ? count(call) : 0;
}
