/*
 * Following a path through the kernel's cache of names, to the mount that it reaches. This serves
 * where no hook sees the kernel's own walk. That walk has just filled the cache, and this one only
 * reads memory: it never asks a file system.
 *
 * The cache's hash table is out of a program's reach, so a name is sought among its folder's cached
 * children, newest first, and the answer is kept in `children`.
 */
#pragma once
#include "names.h"

/* Names in a path, those in its symbolic links included. */
#define MOST_NAMES 40
/* A name is read in pieces, since all the functions of one chain of calls share 512 bytes of stack. */
#define PIECE_LETTERS 15
#define MOST_PIECES 9
/* A list is searched in batches, since verifying a loop of a thousand turns would slow every start. */
#define BATCH 32
#define MOST_BATCHES 32
/* How long a name that a long search did not find is taken to be absent. */
#define ABSENT_NS 1000000000
/* Kernel objects are aligned, so the lowest bit of an address can mark one. */
#define FOUND 1
#define UNSURE 1

/* A name in a path as one number: its length, these flags, and from bit 16 its hash. */
enum { NAME_LENGTH = 0xff, NAME_HAS_SLASH = 1 << 8, NAME_IS_DOT = 1 << 9, NAME_IS_DOT_DOT = 1 << 10, NO_NAME = 1 << 11 };

/* Reads a name up to the next slash or the end of the text. */
__noinline u64 read_name(u64 address)
{
	char text[PIECE_LETTERS + 1];
	u64 hash = 0xcbf29ce484222325, length = 0, flags = 0;

#pragma nounroll
	for (int piece = 0; piece < MOST_PIECES; piece++) {
		if (read_text(text, sizeof(text), address + length) < 0)
			return NO_NAME;
#pragma unroll
		for (int at = 0; at < PIECE_LETTERS; at++, length++) {
			char letter = text[at];

			if (letter == '/')
				flags = NAME_HAS_SLASH;
			if (letter == '/' || !letter)
				goto ended;
			hash = (hash ^ letter) * 0x100000001b3;
		}
	}
	return NO_NAME;
ended:
	if (length == 1 && text[0] == '.')
		flags |= NAME_IS_DOT;
	if (length == 2 && text[0] == '.' && text[1] == '.')
		flags |= NAME_IS_DOT_DOT;
	return hash << 16 | flags | length;
}

/*
 * Tests a value that is used for nothing else. Comparing a loop's own variables would teach the
 * verifier something new of them on each turn, and older ones then give up on the loop.
 */
static __always_inline bool is_zero(u64 value)
{
	barrier_var(value);
	return !value;
}

/* Whether a dentry is the one that a folder has under a name. */
__noinline int is_child(u64 dentry, u64 folder, u64 name)
{
	return is_zero((FIELD(struct dentry, dentry, d_name.len) ^ name) & NAME_LENGTH) &&
	       is_zero(POINTER(struct dentry, dentry, d_parent) ^ folder) &&
	       !is_zero(POINTER(struct dentry, dentry, d_hash.pprev)) &&
	       is_zero(read_name(POINTER(struct dentry, dentry, d_name.name)) ^ name);
}

/* The head of the list of a folder's children, whose first word points to the first of them. */
static __always_inline u64 children_of(u64 folder)
{
	if (bpf_core_field_exists(struct dentry, d_children))
		return folder + bpf_core_field_offset(struct dentry, d_children);
	return folder + bpf_core_field_offset(struct dentry, d_subdirs);
}

/* Searches a batch of children after `node`. Returns the child and FOUND, the last node, or 0 at the end. */
__noinline u64 search_children(u64 node, u64 folder, u64 name)
{
	u64 head = children_of(folder);
	u64 link = bpf_core_field_exists(struct dentry, d_children) ? bpf_core_field_offset(struct dentry, d_sib)
								    : bpf_core_field_offset(struct dentry, d_child);

#pragma nounroll
	for (int i = 0; i < BATCH; i++) {
		node = WORD_AT(node);
		if (is_zero(node) || is_zero(node ^ head))
			return 0;
		if (is_child(node - link, folder, name))
			return (node - link) | FOUND;
	}
	return node;
}

/* The child of a name in a folder, if `mount` is mounted on or below that child. */
__noinline u64 child_above_mount(u64 mount, u64 folder, u64 name)
{
	u64 point = POINTER(struct mount, mount, mnt_mountpoint);

#pragma nounroll
	for (int level = 0; level < 8; level++) {
		u64 parent = POINTER(struct dentry, point, d_parent);

		if (parent == folder)
			return read_name(POINTER(struct dentry, point, d_name.name)) == name ? point : 0;
		point = parent;
	}
	return 0;
}

/*
 * As `search_children`, among the mounts on a mount. With a name it seeks `child_above_mount`, and
 * with none the mount on `dentry`.
 */
static __always_inline u64 search_mounts(u64 node, u64 head, u64 dentry, u64 name)
{
#pragma nounroll
	for (int i = 0; i < BATCH; i++) {
		node = WORD_AT(node);
		if (is_zero(node) || is_zero(node ^ head))
			return 0;

		u64 found = node - bpf_core_field_offset(struct mount, mnt_child);

		if (name)
			found = child_above_mount(found, dentry, name);
		else if (!is_zero(POINTER(struct mount, found, mnt_mountpoint) ^ dentry))
			found = 0;
		if (found)
			return found | FOUND;
	}
	return node;
}

__noinline u64 search_mounts_by_name(u64 node, u64 head, u64 folder, u64 name)
{
	return name ? search_mounts(node, head, folder, name) : 0;
}

__noinline u64 search_mounts_by_point(u64 node, u64 head, u64 dentry)
{
	return search_mounts(node, head, dentry, 0);
}

/* What `search_mounts` finds among all the mounts on a mount. */
static __always_inline u64 find_in_mounts(u64 mount, u64 dentry, u64 name, bool by_name)
{
	u64 head = mount + bpf_core_field_offset(struct mount, mnt_mounts), node = head;

#pragma nounroll
	for (int batch = 0; batch < MOST_BATCHES && node && !(node & FOUND); batch++)
		node = by_name ? search_mounts_by_name(node, head, dentry, name) : search_mounts_by_point(node, head, dentry);
	return node & FOUND ? node - FOUND : 0;
}

/* Goes on with a search of a large folder. */
static __always_inline u64 search_on(u64 node, u64 mount, u64 folder, u64 name)
{
#pragma nounroll
	for (int batch = 0; batch < MOST_BATCHES && node && !(node & FOUND); batch++)
		node = search_children(node, folder, name);
	if (node & FOUND)
		return node - FOUND;
	/* The folder is too large to search, but a child that leads to a mount can be found from there. */
	return node ? find_in_mounts(mount, folder, name, true) : 0;
}

/* A folder's child of a name, or 0. The last name of a path seldom recurs, and gets a short search. */
__noinline u64 find_child(u64 mount, u64 folder, u64 name, int is_last)
{
	struct child_key key = { folder, name };
	struct child_value *known = bpf_map_lookup_elem(&children, &key), found = {};

	if (known && known->dentry && is_child(known->dentry, folder, name))
		return known->dentry;

	u64 node = search_children(children_of(folder), folder, name);

	if (node & FOUND)
		found.dentry = node - FOUND;
	if (!node || is_last)
		return found.dentry;
	if (!found.dentry) {
		found.searched_at = bpf_ktime_get_ns();
		if (known && !known->dentry && found.searched_at - known->searched_at < ABSENT_NS)
			return 0;
		found.dentry = search_on(node, mount, folder, name);
	}
	bpf_map_update_elem(&children, &key, &found, 0);
	return found.dentry;
}

__noinline u64 mount_on(u64 mount, u64 dentry)
{
	return find_in_mounts(mount, dentry, 0, false);
}

/* The topmost of the mounts that cover a dentry, or 0. */
__noinline u64 mount_covering(u64 mount, u64 dentry)
{
	u32 flag = bpf_core_enum_value_exists(enum dentry_flags, DCACHE_MOUNTED)
			   ? bpf_core_enum_value(enum dentry_flags, DCACHE_MOUNTED) : 0x10000;
	u64 top = 0;

#pragma nounroll
	for (int layer = 0; layer < 8 && FIELD(struct dentry, dentry, d_flags) & flag; layer++) {
		mount = mount_on(mount, dentry);
		if (!mount)
			break;
		top = mount;
		dentry = POINTER(struct mount, mount, mnt.mnt_root);
	}
	return top;
}

/* A lookup under way. */
struct lookup {
	u64 mount, dentry; /* where it has come to */
	u64 text;          /* the address of what is left of the path, or of the link that it is in */
	u64 outer[2];      /* the same for what holds that link, innermost first */
	u64 fs;            /* the task's fs_struct, which has its root */
};
enum step { GO_ON, ARRIVED, LOST };

/* Begins a path or the text of a link. One that starts with a slash starts at the root. */
static __always_inline void begin_text(struct lookup *lookup, u64 text)
{
	char first[2] = {};

	lookup->text = text;
	read_text(first, sizeof(first), text);
	if (first[0] == '/') {
		lookup->mount = mount_of(POINTER(struct fs_struct, lookup->fs, root.mnt));
		lookup->dentry = POINTER(struct fs_struct, lookup->fs, root.dentry);
	}
}

/* Follows "..". At the root of a mount, it moves to the mount point and returns false, to be tried again. */
static __always_inline bool go_up(struct lookup *lookup)
{
	u64 parent = POINTER(struct mount, lookup->mount, mnt_parent);

	if (lookup->dentry == POINTER(struct fs_struct, lookup->fs, root.dentry) &&
	    lookup->mount == mount_of(POINTER(struct fs_struct, lookup->fs, root.mnt)))
		return true;
	if (lookup->dentry != POINTER(struct mount, lookup->mount, mnt.mnt_root)) {
		lookup->dentry = POINTER(struct dentry, lookup->dentry, d_parent);
		return true;
	}
	if (parent == lookup->mount)
		return true;
	lookup->dentry = POINTER(struct mount, lookup->mount, mnt_mountpoint);
	lookup->mount = parent;
	return false;
}

/* Follows one name. */
SUBPROGRAM int take_step(struct lookup *lookup, int follows_last)
{
	if (!lookup)
		return LOST;

	u64 name = read_name(lookup->text);
	bool is_last = !(name & NAME_HAS_SLASH) && !lookup->outer[0];

	if (name & NO_NAME)
		return LOST;
	if (name & NAME_IS_DOT_DOT && !go_up(lookup))
		return GO_ON;
	if (!(name & (NAME_LENGTH | NAME_HAS_SLASH))) {
		lookup->text = lookup->outer[0];
		lookup->outer[0] = lookup->outer[1];
		lookup->outer[1] = 0;
		return is_last ? ARRIVED : GO_ON;
	}
	lookup->text += (name & NAME_LENGTH) + (name / NAME_HAS_SLASH & 1);
	if (!(name & NAME_LENGTH) || name & (NAME_IS_DOT | NAME_IS_DOT_DOT))
		return GO_ON;

	u64 child = find_child(lookup->mount, lookup->dentry, name & ~(u64)NAME_HAS_SLASH, is_last);

	if (!child)
		return LOST;

	u64 covering = mount_covering(lookup->mount, child);

	if (covering) {
		lookup->mount = covering;
		lookup->dentry = POINTER(struct mount, covering, mnt.mnt_root);
		return GO_ON;
	}

	u64 inode = POINTER(struct dentry, child, d_inode);

	if (!inode || (is_last && !follows_last))
		return ARRIVED;
	if ((FIELD(struct inode, inode, i_mode) & S_IFMT) != S_IFLNK) {
		lookup->dentry = child;
		return is_last ? ARRIVED : GO_ON;
	}

	/* Network file systems, and most others for a long link, keep its text where it cannot be read. */
	u64 link = POINTER(struct inode, inode, i_link);

	if (!link || lookup->outer[1])
		return LOST;
	lookup->outer[1] = lookup->outer[0];
	lookup->outer[0] = lookup->text;
	begin_text(lookup, link);
	return GO_ON;
}

/*
 * The vfsmount that a task's path reaches, from an open folder or with none from its working
 * folder. If the cache runs out first, it is the one reached so far, marked UNSURE.
 */
__noinline u64 mount_reached(u64 task, u64 folder, u64 text, int follows_last)
{
	struct lookup lookup = { .fs = POINTER(struct task_struct, task, fs) };
	u64 start = folder ? folder + bpf_core_field_offset(struct file, f_path)
			   : lookup.fs + bpf_core_field_offset(struct fs_struct, pwd);
	int step = GO_ON;

	lookup.mount = mount_of(POINTER(struct path, start, mnt));
	lookup.dentry = POINTER(struct path, start, dentry);
	begin_text(&lookup, text);
#pragma nounroll
	for (int names = 0; names < MOST_NAMES && step == GO_ON; names++)
		step = take_step(&lookup, follows_last);
	return (lookup.mount + bpf_core_field_offset(struct mount, mnt)) | (step == ARRIVED ? 0 : UNSURE);
}
