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
    "infiniband-hdr" "infiniband-ndr" "sci" "rapidio" "wide-area" "athena" "fase"
};
