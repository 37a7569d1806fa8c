//! Setting up a variable's mapper, and filling an input variable from it.

use super::coroutine::{Coroutine, Outcome, Stop, at};
use super::frame::Operand;
use super::node::{DataNode, NodeKind};
use crate::diagnostic::Diagnostic;
use crate::error::{Computed, ValueError};
use crate::file::File;
use crate::formats::paths::read_listing;
use crate::formats::split_at_runs;
use crate::formats::table::{Layout, read_mapped_rows};
use crate::key::Key;
use crate::library::regex;
use crate::mapper_kind::MapperKind;
use crate::mapping::{Adopted, FileNames, Mapping, Pattern, numbered};
use crate::program::Mapper;
use crate::request::{Action, Reply, Request};
use crate::types::Type;
use crate::value::Value;

/// The values of a mapper's parameters.
struct Parameters<'p>(Vec<(&'p str, Value)>);

impl Parameters<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().rfind(|(given, _)| *given == name).map(|(_, value)| value)
    }

    fn text(&self, name: &str, default: &str) -> String {
        self.get(name).map_or_else(|| default.into(), Value::to_string)
    }

    /// Numbers and booleans are often given as strings.
    fn typed(&self, name: &str, ty: Type, default: &str) -> Computed<Value> {
        Value::parse(&ty, &self.text(name, default))
            .map_err(|cause| cause.within(format!("the mapper's `{name}`")))
    }

    fn pattern(&self) -> Computed<Box<Pattern>> {
        self.typed("noauto", Type::Bool, "false")?;
        Ok(Box::new(Pattern {
            location: self.text("location", ""),
            prefix: self.text("prefix", ""),
            suffix: self.text("suffix", ""),
            glob: self.text("pattern", "*"),
            separator: self.text("separator", "_"),
            padding: self.typed("padding", Type::Int, "4")?.int().clamp(0, 255) as usize,
        }))
    }

    fn csv_layout(&self) -> Computed<Layout> {
        let separators = self.text("delim", " \t,");
        let has_header = self.typed("header", Type::Bool, "true")?.is_true();
        Ok(Layout {
            header_separators: if has_header {
                Some(self.text("hdelim", &separators))
            } else {
                None
            },
            skipped_rows: self.typed("skip", Type::Int, "0")?.int().max(0) as usize,
            separators,
        })
    }

    /// The mapping of each kind that needs nothing but its parameters and the names it was given.
    fn mapping(&self, kind: MapperKind, ty: &Type, names: FileNames) -> Computed<Mapping> {
        Ok(match kind {
            MapperKind::Simple => Mapping::Simple(self.pattern()?, FileNames::new()),
            MapperKind::Concurrent => Mapping::Unique(self.pattern()?),
            MapperKind::Filesys => Mapping::Found(self.pattern()?, FileNames::new()),
            MapperKind::Array => Mapping::Listed(array_names(ty, names)?),
            MapperKind::Regexp => {
                let pattern = self.text("match", "");
                let template = self.text("transform", "");
                if !names.keys().all(|path| ty.has_file_at(path)) {
                    return Err(ValueError::SourceShape(ty.clone()));
                }
                let renamed = names
                    .into_iter()
                    .map(|(path, name)| Ok((path, regex::transform(&name, &pattern, &template)?)));
                Mapping::Listed(renamed.collect::<Computed<_>>()?)
            }
            MapperKind::Test => Mapping::Test {
                name: self.text("file", ""),
                is_temporary: self.typed("temp", Type::Bool, "false")?.is_true(),
                can_alias: self.typed("remappable", Type::Bool, "false")?.is_true(),
            },
            _ => Mapping::Single(names.into_values().next().unwrap_or_default()),
        })
    }
}

/// The names of an `array_mapper` for a variable of type `ty`, given its `files`.
fn array_names(ty: &Type, files: FileNames) -> Computed<FileNames> {
    let Type::Array(array) = ty else { return Err(ValueError::FilesKeys(ty.clone())) };
    let fits = |path: &Vec<Key>| {
        matches!(
            (&path[..], &array.key),
            ([Key::Int(_)], Type::Int)
                | ([Key::Float(_)], Type::Float)
                | ([Key::Text(_)], Type::Text)
                | ([Key::Bool(_)], Type::Bool)
                | ([Key::Auto(_)], Type::Auto)
        )
    };
    // Appended elements have an order and no keys of their own, and so have nested ones.
    let has_own_key = |path: &Vec<Key>| matches!(&path[..], [key] if !matches!(key, Key::Auto(_) | Key::Field(_)));
    if files.keys().all(fits) {
        Ok(files)
    } else if !matches!(array.key, Type::Int) || files.keys().any(has_own_key) {
        Err(ValueError::FilesKeys(ty.clone()))
    } else if let Some(list) = files.get(&Vec::new()) {
        // Colons separate names too, except that of a URL.
        let separators = if list.contains("://") { " \t\n," } else { " \t\n,:" };
        split_at_runs(list, separators).map(numbered)
    } else {
        Ok(numbered(files.into_values()))
    }
}

impl<'p> Coroutine<'p> {
    /// Applies a mapper once its parameters are known.
    pub(super) async fn map(&self, mapper: &'p Mapper) -> Outcome {
        let Operand::Node(node) = &self.frame.slots[mapper.slot] else { return Ok(()) };
        let mut parameters = Parameters(Vec::new());
        let mut names = FileNames::new();
        for (name, value) in &mapper.parameters {
            // These need only the names of files, which are known before the files are made.
            match (mapper.kind, name.as_str()) {
                (MapperKind::SingleFile, "file")
                | (MapperKind::Array, "files")
                | (MapperKind::Regexp, "source") => {
                    names = self.leaf_names(value).await?.into_iter().collect();
                }
                _ => parameters.0.push((name, self.value(value).await?)),
            }
        }
        let instance = node.address().instance();
        let mapping = match mapper.kind {
            MapperKind::Csv => Box::pin(self.read_csv(node, &parameters, mapper.is_input)).await?,
            MapperKind::Ext => Box::pin(self.run_external(&instance.ty, &parameters)).await?,
            kind => parameters.mapping(kind, &instance.ty, names).map_err(at(self.span()))?,
        };
        instance.mapping.replace(mapping);
        if mapper.is_input {
            Box::pin(self.fill(node)).await?;
        }
        node.mapper_ready().map_or(Ok(()), |mapped| self.set(mapped, true.into()))
    }

    /// The mapping of a `csv_mapper`. An input also gets the values of the columns that are no
    /// files.
    async fn read_csv(
        &self,
        node: &DataNode,
        parameters: &Parameters<'_>,
        is_input: bool,
    ) -> Outcome<Mapping> {
        let layout = parameters.csv_layout().map_err(at(self.span()))?;
        let source = parameters.get("file").unwrap_or(&Value::Nothing);
        let ty = &node.address().instance().ty;
        let struct_type = match ty {
            Type::Array(array) if let Type::Struct(struct_type) = &array.item => struct_type,
            _ => return Err(at(self.span())(ValueError::NotATable(ty.clone()))),
        };
        let read = |text: &str| read_mapped_rows(struct_type, text, &layout);
        let rows = self.read(source, self.span(), read).await?;
        let mut names = FileNames::new();
        for position in 0..rows.len() {
            for ((field, ty), cell) in struct_type.fields.iter().zip(rows.cells(position)) {
                let path = vec![Key::Int(position as i32), Key::Field(field.clone())];
                if matches!(ty, Type::File(_)) {
                    names.insert(path, cell.into());
                } else if is_input {
                    let value = Value::parse(ty, cell).map_err(at(self.span()))?;
                    self.set(&self.add_path(node, &path)?, value)?;
                }
            }
        }
        Ok(Mapping::Listed(names))
    }

    /// The mapping that an `ext` mapper's program prints.
    async fn run_external(&self, ty: &Type, parameters: &Parameters<'_>) -> Outcome<Mapping> {
        let program = parameters.text("exec", "");
        let others = parameters.0.iter().filter(|(name, _)| *name != "exec");
        let arguments =
            others.flat_map(|(name, value)| [format!("-{name}"), value.to_string()]).collect();
        let listing = self
            .ask_text(Request::Execute { program: program.clone(), arguments }, self.span())
            .await?;
        let explain = |cause: ValueError| {
            Stop::from(
                Diagnostic::at(
                    self.span(),
                    format!("cannot use what the mapper `{program}` printed"),
                )
                .note(cause.to_string()),
            )
        };
        read_listing(ty, &listing).map(Mapping::Listed).map_err(explain)
    }

    /// Gives an input variable its files. Whether they exist is found out when they are used.
    async fn fill(&self, node: &DataNode) -> Outcome {
        let instance = node.address().instance();
        let glob = instance.mapping.borrow().glob();
        let paths = match glob {
            Some(glob) if instance.ty.is_composite() => {
                let Reply::Names(names) = self.ask(Request::List(glob), self.span()).await? else {
                    return Err(Stop::AlreadyReported);
                };
                self.adopt(node, &names)?
            }
            _ => instance.mapping.borrow().listed_under(&[]).unwrap_or_default(),
        };
        for path in paths {
            self.set_input(&self.add_path(node, &path)?)?;
        }
        self.fill_named(node, &instance.ty)
    }

    /// Gives the files that were found to the mapper of `node`'s variable, and gives the leaves that
    /// they are. Those that fit none are pointed out.
    pub(super) fn adopt(&self, node: &DataNode, names: &[String]) -> Outcome<Vec<Vec<Key>>> {
        let instance = node.address().instance();
        let adopted = instance.mapping.borrow_mut().adopt(&instance.ty, names);
        let Adopted { paths, left_out } = adopted.map_err(at(self.span()))?;
        if let [first, others @ ..] = &left_out[..] {
            let message = format!(
                "`{first}` matches the mapper of `{}`, but is left out: its name gives no element",
                instance.name
            );
            let mut warning = Diagnostic::at(self.span(), message).warning();
            if !others.is_empty() {
                warning = warning.note(format!("so are {} more files", others.len()));
            }
            self.emit(Action::Warn(warning.help("`filesys_mapper` takes files of any name")));
        }
        Ok(paths)
    }

    fn set_input(&self, leaf: &DataNode) -> Outcome {
        let file = File::at(leaf.address());
        self.emit(Action::DeclareInput(file.name()));
        self.set(leaf, Value::File(file))
    }

    /// Fills the leaves that no listing found but the mapper can name, so that a missing file is
    /// reported by name.
    fn fill_named(&self, node: &DataNode, ty: &Type) -> Outcome {
        match (node.kind(), ty) {
            (NodeKind::Struct(structure), _) => {
                for (field, (_, ty)) in structure.fields.iter().zip(&structure.struct_type.fields) {
                    self.fill_named(field, ty)?;
                }
            }
            (_, Type::Array(array)) if array.item.is_composite() => {
                for element in node.elements() {
                    self.fill_named(&element, &array.item)?;
                }
            }
            (_, Type::File(_)) if !node.is_reserved() && node.address().file_name().is_some() => {
                self.set_input(node)?;
            }
            _ => {}
        }
        Ok(())
    }
}
