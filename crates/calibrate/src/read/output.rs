//! The output of the Intel MPI Benchmarks (IMB) and of the OSU Micro-Benchmarks, in lower case.
//!
//! Both print a title, a line of column headings, and a row for each size. Versions differ in their
//! columns, so IMB's are found by their headings. OSU's figure is always the one after the size.

use regatta_trace::{Collective, MAX_AMOUNT, MAX_RANKS};

use crate::table::{Benchmark, Table, is_plausible_time};

/// The size at which both suites stop their point-to-point benchmarks, unless told otherwise.
const USUAL_LARGEST: u64 = 4 << 20;
/// The programs whose command lines, if a job echoed them, say how many ranks ran.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "srun", "aprun", "ibrun", "regatta run"];

/// What a table's figure is.
#[derive(Clone, Copy)]
enum Figure {
    Microseconds,
    MegabytesPerSecond,
    MessagesPerSecond,
}

/// Where the numbers stand in a row.
#[derive(Clone, Copy)]
struct Columns {
    /// Whether the first column is the size. A barrier has none.
    has_size: bool,
    figure_at: usize,
    figure: Figure,
}

/// A table whose rows may go on.
struct OpenTable {
    table: Table,
    /// Known once the headings have been seen.
    columns: Option<Columns>,
    /// How many fields the last whole row had, and how many decimals its figure had.
    row_shape: Option<(usize, usize)>,
}

/// Takes a file's lines one by one.
pub(super) struct OutputReader<'a> {
    origin: &'a str,
    open: Option<OpenTable>,
    /// The number of ranks that a line before the next table gave.
    announced_ranks: Option<u32>,
    tables: Vec<Table>,
    unused: Vec<String>,
}

impl<'a> OutputReader<'a> {
    pub(super) fn new(origin: &'a str) -> Self {
        Self { origin, open: None, announced_ranks: None, tables: Vec::new(), unused: Vec::new() }
    }

    pub(super) fn take(&mut self, line: &str, number: usize) {
        // Output that was cut off in a row may have the next run's first line right behind it.
        let (row, remark) = line.split_once('#').unwrap_or((line, ""));
        let remark = remark.split_whitespace().collect::<Vec<_>>().join(" ");
        let fields: Vec<_> = row.split_whitespace().collect();
        if let Some(open) = &mut self.open {
            open.take_row(&fields);
            open.take_remark(&remark);
        }
        if let Some(name) = remark.strip_prefix("benchmarking ") {
            self.begin(name, imb_benchmark(name), number);
        } else if remark.starts_with("osu ") {
            self.begin(&remark, osu_benchmark(&remark), number);
        } else if remark.contains("mpi benchmark") || remark.starts_with("all processes entering") {
            self.close();
        } else if LAUNCHERS.iter().any(|launcher| line.contains(launcher)) {
            let flags = [" -np ", " -n ", "--ntasks=", "--ntasks "];
            self.announced_ranks = flags.iter().find_map(|flag| count_after(line, flag));
        } else if remark.starts_with("ranks") {
            self.announced_ranks = count_after(&remark, "ranks");
        }
    }

    /// The tables, and the benchmarks that are of no use.
    pub(super) fn finish(mut self) -> (Vec<Table>, Vec<String>) {
        self.close();
        (self.tables, self.unused)
    }

    fn begin(&mut self, title: &str, benchmark: Option<Benchmark>, number: usize) {
        self.close();
        let place = format!("{}:{number}", self.origin);
        let Some(benchmark) = benchmark else {
            return self.unused.push(format!("{place} ({title})"));
        };
        let mut table = Table::new(place, title, benchmark);
        if let Benchmark::Collective(_) = benchmark {
            table.ranks = self.announced_ranks;
        }
        self.open = Some(OpenTable { table, columns: None, row_shape: None });
    }

    fn close(&mut self) {
        let Some(OpenTable { mut table, .. }) = self.open.take() else { return };
        let point_to_point = !matches!(table.benchmark, Benchmark::Collective(_));
        table.cut_off |=
            table.times.is_empty() || point_to_point && table.largest() < USUAL_LARGEST;
        self.tables.push(table);
    }
}

impl OpenTable {
    fn take_remark(&mut self, remark: &str) {
        if self.columns.is_some() {
            return;
        }
        if remark.starts_with("#processes") {
            self.table.ranks = count_after(remark, "#processes");
        } else if remark.contains("additional process") {
            self.table.idle_ranks = count_after(remark, "(").unwrap_or(0);
        } else if let Some(pairs) = count_after(remark, "pairs:") {
            self.table.ranks = Some(2 * pairs);
        } else if remark.starts_with("bytes") || remark.starts_with("repetitions") {
            self.columns = imb_columns(remark, self.table.benchmark);
        } else if remark.starts_with("size") || remark.starts_with("avg latency") {
            let has_size = remark.starts_with("size");
            let is_rate = remark.contains("mb/s");
            let figure = if is_rate { Figure::MegabytesPerSecond } else { Figure::Microseconds };
            self.columns = Some(Columns { has_size, figure_at: usize::from(has_size), figure });
        }
    }

    /// Adds a row. Lines that are no rows, such as a library's warnings, are passed over.
    fn take_row(&mut self, fields: &[&str]) {
        let Some(Columns { has_size, figure_at, figure }) = self.columns else { return };
        let number = |field: &str| field.replace(',', ".").parse::<f64>().ok();
        let leading: Vec<_> =
            fields.iter().take(figure_at + 1).map(|field| number(field)).collect();
        let Some(leading) = leading.into_iter().collect::<Option<Vec<_>>>() else { return };
        let Some(&first) = leading.first() else { return };
        let decimals = |field: &&str| field.split(['.', ',']).nth(1).map_or(0, str::len);
        let shape = (fields.len(), fields.get(figure_at).map_or(0, decimals));
        let shorter = self.row_shape.is_some_and(|last| shape.0 < last.0 || shape.1 < last.1);
        let value = match leading.get(figure_at) {
            Some(&value) if !shorter => value,
            _ => {
                self.table.cut_off = true;
                return;
            }
        };
        self.row_shape = Some(shape);
        let bytes = if has_size { first } else { 0.0 };
        let seconds = match figure {
            Figure::Microseconds => value * 1e-6,
            Figure::MegabytesPerSecond => bytes / (value * 1e6),
            Figure::MessagesPerSecond => 1.0 / value,
        };
        if is_plausible_time(seconds) && (0.0..=MAX_AMOUNT as f64).contains(&bytes) {
            // OSU repeats a table for each datatype, and the first is its usual one.
            self.table.times.entry(bytes as u64).or_insert(seconds);
        }
    }
}

/// The number of ranks that follows `label` in `text`.
fn count_after(text: &str, label: &str) -> Option<u32> {
    let (_, rest) = text.split_once(label)?;
    let digits =
        rest.trim_start_matches([' ', '=', ':']).split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok().filter(|count| (1..=MAX_RANKS / 2).contains(count))
}

fn imb_columns(headings: &str, benchmark: Benchmark) -> Option<Columns> {
    let (heading, figure) = match benchmark {
        Benchmark::PingPong => ("t[usec]", Figure::Microseconds),
        Benchmark::Ring => ("t_avg[usec]", Figure::Microseconds),
        Benchmark::OneWay => ("msg/sec", Figure::MessagesPerSecond),
        _ => ("t_max[usec]", Figure::Microseconds),
    };
    let position = |wanted| headings.split(' ').position(|heading| heading == wanted);
    let figure_at = position(heading).or(position("t_avg[usec]"))?;
    Some(Columns { has_size: headings.starts_with("bytes"), figure_at, figure })
}

fn imb_benchmark(name: &str) -> Option<Benchmark> {
    match name {
        "pingpong" | "pingpongspecificsource" | "pingponganysource" => Some(Benchmark::PingPong),
        "sendrecv" => Some(Benchmark::Ring),
        "uniband" => Some(Benchmark::OneWay),
        _ => Benchmark::collective(name),
    }
}

/// The benchmark of a title such as `osu mpi all-to-all personalized exchange latency test v5.6`.
fn osu_benchmark(title: &str) -> Option<Benchmark> {
    // Other programming models and buffers on GPUs have a different second word.
    let name = title.strip_prefix("osu mpi ")?;
    match name.split(" test").next()? {
        "latency" => Some(Benchmark::PingPong),
        "bandwidth" | "multiple bandwidth / message rate" => Some(Benchmark::OneWay),
        "bi-directional bandwidth" | "bidirectional bandwidth" => Some(Benchmark::BothWays),
        "all-to-all personalized exchange latency" => {
            Some(Benchmark::Collective(Collective::Alltoall))
        }
        "broadcast latency" => Some(Benchmark::Collective(Collective::Bcast)),
        other => Benchmark::collective(other.strip_suffix(" latency")?),
    }
}
