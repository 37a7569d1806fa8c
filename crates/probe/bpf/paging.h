/* The I/O of mapped files, which page faults do in place of calls. */
#pragma once
#include "count.h"

/* The logarithm of the pages in a folio. Before folios, the page cache held single pages. */
static __always_inline u32 folio_order(struct folio *folio)
{
	if (!bpf_core_type_exists(struct folio))
		return 0;
	if (!(untyped(folio) >> bpf_core_enum_value(enum pageflags, PG_head) & 1))
		return 0;
	if (bpf_core_field_exists(folio->_folio_order))
		return BPF_CORE_READ(folio, _folio_order);
	return bpf_core_field_exists(folio->_flags_1) ? BPF_CORE_READ(folio, _flags_1) & PAGE_CACHE_ORDER : 0;
}

/* Counts a folio or page, unless a read or write is handling it, which counts its own bytes. */
static __always_inline int count_pages(enum op op, u64 folio)
{
	struct call call = { .op = op };

	if (!identify(&call, current_job(), current_thread(0)))
		return 0;

	/* A fault leaves -1 where a system call leaves its number. */
	struct pt_regs *regs = saved_registers(bpf_get_current_task());
	long number = SYSCALL_NUMBER(regs, BPF_CORE_READ);
	struct inode *inode = bpf_core_type_exists(struct folio) ? BPF_CORE_READ((struct folio *)folio, mapping, host)
								 : BPF_CORE_READ((struct page *)folio, mapping, host);

	if (number != -1 && config.syscalls[number & (SYSCALLS - 1)].form < MAP)
		return 0;
	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFREG)
		return 0;

	struct opened_key key = { call.job, call.account, BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_sb, s_dev) };
	u64 *mount = bpf_map_lookup_elem(&opened, &key);
	struct mount_key named = { call.job ?: call.account, mount ? *mount : 0 };

	call.mount = bpf_map_lookup_elem(&mounts, &named) ? named.mount : BY_DEVICE | key.device;
	call.result = (u64)config.page_bytes << folio_order((void *)folio);
	return count(&call);
}

SEC("tp_btf/mm_filemap_add_to_page_cache")
int page_in(u64 *args)
{
	return count_pages(PAGE_IN, untyped(args));
}

SEC("tp_btf/writeback_dirty_folio")
int dirty_folio(u64 *args)
{
	return count_pages(DIRTY, untyped(args));
}

/* The same tracepoint, as it was named before folios. */
SEC("tp_btf/writeback_dirty_page")
int dirty_page(u64 *args)
{
	return count_pages(DIRTY, untyped(args));
}
