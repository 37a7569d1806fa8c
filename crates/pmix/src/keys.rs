//! The attribute keys of the PMIx Standard that regatta uses, named as there without `PMIX_`.
//! Any other key can be given as a string.

macro_rules! keys {
    ($($name:ident = $key:literal;)*) => {
        $(#[doc = concat!("`PMIX_", stringify!($name), "`")] pub const $name: &str = $key;)*
    };
}

// Jobs, nodes and ranks
keys! {
    JOB_SIZE = "pmix.job.size";
    MAX_PROCS = "pmix.max.size";
    UNIV_SIZE = "pmix.univ.size";
    JOB_NUM_APPS = "pmix.job.napps";
    NUM_NODES = "pmix.num.nodes";
    JOBID = "pmix.jobid";
    NSPACE = "pmix.nspace";
    NODE_LIST = "pmix.nlist";
    TMPDIR = "pmix.tmpdir";
    NSDIR = "pmix.nsdir";
    TDIR_RMCLEAN = "pmix.tdir.rmclean";
    HWLOC_XML_V2 = "pmix.hwlocxml2";
    RM_NAME = "pmix.rm.name";
    NODE_INFO_ARRAY = "pmix.node.arr";
    APP_INFO_ARRAY = "pmix.app.arr";
    HOSTNAME = "pmix.hname";
    NODEID = "pmix.nodeid";
    LOCAL_PEERS = "pmix.lpeers";
    LOCAL_PROCS = "pmix.lprocs";
    LOCAL_SIZE = "pmix.local.size";
    NODE_SIZE = "pmix.node.size";
    LOCALLDR = "pmix.lldr";
    NODE_OVERSUBSCRIBED = "pmix.ndosub";
    NUM_SLOTS = "pmix.num.slots";
    APPNUM = "pmix.appnum";
    APP_SIZE = "pmix.app.size";
    APPLDR = "pmix.aldr";
    APP_ARGV = "pmix.app.argv";
    WDIR = "pmix.wdir";
    RANK = "pmix.rank";
    GLOBAL_RANK = "pmix.grank";
    APP_RANK = "pmix.apprank";
    LOCAL_RANK = "pmix.lrank";
    NODE_RANK = "pmix.nrank";
    LOCALITY_STRING = "pmix.locstr";
    CPUSET = "pmix.cpuset";
    PACKAGE_RANK = "pmix.pkgrank";
    PARENT_ID = "pmix.parent";
    SPAWNED = "pmix.spawned";
    PROCID = "pmix.procid";
    CMD_LINE = "pmix.cmd.line";
    EXIT_CODE = "pmix.exit.code";
    SERVER_URI = "pmix.srvr.uri";
    FABRIC_ENDPT = "pmix.fab.endpt";
    FABRIC_COORDINATES = "pmix.fab.coord";
    PSET_NAME = "pmix.pset.nm";
    PSET_NAMES = "pmix.pset.nms";
    PSET_MEMBERS = "pmix.pset.mems";
}

// Directives of fences, gets, publishing and groups
keys! {
    COLLECT_DATA = "pmix.collect";
    TIMEOUT = "pmix.timeout";
    IMMEDIATE = "pmix.immediate";
    OPTIONAL = "pmix.optional";
    WAIT = "pmix.wait";
    RANGE = "pmix.range";
    PERSISTENCE = "pmix.persist";
    USERID = "pmix.euid";
    GRPID = "pmix.egid";
    GROUP_ID = "pmix.grp.id";
    GROUP_MEMBERSHIP = "pmix.grp.mbrs";
    GROUP_ASSIGN_CONTEXT_ID = "pmix.grp.actxid";
    GROUP_CONTEXT_ID = "pmix.grp.ctxid";
    GROUP_INFO = "pmix.grp.info";
    QUALIFIED_VALUE = "pmix.qual.val";
}

// Events
keys! {
    EVENT_CUSTOM_RANGE = "pmix.evrange";
    EVENT_AFFECTED_PROC = "pmix.evproc";
    EVENT_NON_DEFAULT = "pmix.evnondef";
    EVENT_DO_NOT_CACHE = "pmix.evnocache";
    EVENT_ACTION_TIMEOUT = "pmix.evtimeout";
    JOB_TERM_STATUS = "pmix.job.term.status";
}

// Spawning
keys! {
    HOST = "pmix.host";
    MAPBY = "pmix.mapby";
    RANKBY = "pmix.rankby";
    BINDTO = "pmix.bindto";
    DISPLAY_MAP = "pmix.dispmap";
    STDIN_TGT = "pmix.stdin";
    FWD_STDIN = "pmix.fwd.stdin";
    REQUESTOR_IS_TOOL = "pmix.req.tool";
    REQUESTOR_IS_CLIENT = "pmix.req.client";
    PERSONALITY = "pmix.pers";
    SET_ENVAR = "pmix.envar.set";
    JOB_RECOVERABLE = "pmix.recover";
    NOTIFY_COMPLETION = "pmix.notecomp";
    FWD_STDOUT = "pmix.fwd.stdout";
    FWD_STDERR = "pmix.fwd.stderr";
    DEBUG_STOP_IN_INIT = "pmix.dbg.init";
    PRELOAD_FILES = "pmix.preloadfiles";
}

// Queries
keys! {
    QUERY_SUPPORTED_KEYS = "pmix.qry.keys";
    QUERY_NAMESPACES = "pmix.qry.ns";
    QUERY_NAMESPACE_INFO = "pmix.qry.nsinfo";
    QUERY_JOB_STATUS = "pmix.qry.jst";
    QUERY_QUEUE_LIST = "pmix.qry.qlst";
    QUERY_QUEUE_STATUS = "pmix.qry.qst";
    QUERY_PROC_TABLE = "pmix.qry.ptable";
    QUERY_LOCAL_PROC_TABLE = "pmix.qry.lptable";
    QUERY_ALLOC_STATUS = "pmix.query.alloc";
    QUERY_ALLOCATION = "pmix.query.allc";
    QUERY_NUM_PSETS = "pmix.qry.psetnum";
    QUERY_PSET_NAMES = "pmix.qry.psets";
    QUERY_PSET_MEMBERSHIP = "pmix.qry.pmems";
    QUERY_NUM_GROUPS = "pmix.qry.pgrpnum";
    QUERY_GROUP_NAMES = "pmix.qry.pgrp";
    QUERY_GROUP_MEMBERSHIP = "pmix.qry.pgrpmems";
    QUERY_RESOLVE_PEERS = "pmix.qry.peers";
    QUERY_RESOLVE_NODE = "pmix.qry.node";
    QUERY_REFRESH_CACHE = "pmix.qry.rfsh";
}

// Logging
keys! {
    LOG_STDERR = "pmix.log.stderr";
    LOG_STDOUT = "pmix.log.stdout";
    LOG_SYSLOG = "pmix.log.syslog";
    LOG_LOCAL_SYSLOG = "pmix.log.lsys";
    LOG_GLOBAL_SYSLOG = "pmix.log.gsys";
    LOG_SYSLOG_PRI = "pmix.log.syspri";
    LOG_JOB_RECORD = "pmix.log.jrec";
    LOG_ONCE = "pmix.log.once";
    LOG_SOURCE = "pmix.log.source";
}

// Job control and monitoring
keys! {
    JOB_CTRL_ID = "pmix.jctrl.id";
    JOB_CTRL_SIGNAL = "pmix.jctrl.sig";
    JOB_CTRL_PAUSE = "pmix.jctrl.pause";
    JOB_CTRL_RESUME = "pmix.jctrl.resume";
    JOB_CTRL_KILL = "pmix.jctrl.kill";
    JOB_CTRL_TERMINATE = "pmix.jctrl.term";
    JOB_CTRL_CHECKPOINT = "pmix.jctrl.ckpt";
    JOB_CTRL_CHECKPOINT_METHOD = "pmix.jctrl.ckmethod";
    JOB_CTRL_CHECKPOINT_SIGNAL = "pmix.jctrl.ckptsig";
    JOB_CTRL_PREEMPTIBLE = "pmix.jctrl.preempt";
    JOB_CTRL_DEFINE_PSET = "pmix.jctrl.defpset";
    REGISTER_CLEANUP = "pmix.reg.cleanup";
    REGISTER_CLEANUP_DIR = "pmix.reg.cleanupdir";
    CLEANUP_RECURSIVE = "pmix.clnup.recurse";
    MONITOR_ID = "pmix.monitor.id";
    MONITOR_CANCEL = "pmix.monitor.cancel";
    MONITOR_APP_CONTROL = "pmix.monitor.appctrl";
    MONITOR_HEARTBEAT = "pmix.monitor.mbeat";
    MONITOR_HEARTBEAT_TIME = "pmix.monitor.btime";
    MONITOR_HEARTBEAT_DROPS = "pmix.monitor.bdrop";
}

// Allocation
keys! {
    ALLOC_ID = "pmix.alloc.id";
    ALLOC_REQ_ID = "pmix.alloc.reqid";
    ALLOC_NUM_NODES = "pmix.alloc.nnodes";
    ALLOC_NODE_LIST = "pmix.alloc.nlist";
    ALLOC_TIME = "pmix.alloc.time";
    ALLOC_QUEUE = "pmix.alloc.queue";
    ALLOC_LEND = "pmix.alloc.lend";
}
