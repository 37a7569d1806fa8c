//! The files in `machines/`.

macro_rules! machines {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../machines/", $name, ".toml")))),*]
    };
}

/// The name and the text of each machine that comes with regatta.
pub const BUILT_IN: &[(&str, &str)] = machines! {
    "ethernet-100m" "ethernet-1g" "ethernet-10g" "ethernet-25g" "ethernet-100g"
    "infiniband-sdr" "infiniband-ddr" "infiniband-qdr" "infiniband-fdr" "infiniband-edr"
    "infiniband-hdr" "infiniband-ndr" "infiniband-hdr-128" "infiniband-ndr-192"
    "slingshot-10" "slingshot-11" "omni-path" "efa" "roce" "sci" "rapidio" "wide-area" "athena" "fase"
};

/// Their names, a few to a line, for a message that indents its first line by two spaces.
pub(super) fn names() -> String {
    let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
    let lines: Vec<_> = names.chunks(5).map(|line| line.join(", ")).collect();
    lines.join(",\n  ")
}
