//! Setting up a variable's mapper, and filling an input variable from it.

use super::node::{Node, Shape};
use super::strand::{Datum, Outcome, Stop, Strand, at};
use crate::diagnostic::Diagnostic;
use crate::file::File;
use crate::library::regex;
use crate::library::tables::{convert, fields};
use crate::mapping::{CsvLayout, MapperKind, Mapping, Pattern, Table, numbered, read_listing};
use crate::program::Mapper;
use crate::request::{Reply, Request};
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
    fn typed(&self, name: &str, ty: Type, default: &str) -> Result<Value, String> {
        convert(&ty, &self.text(name, default))
            .map_err(|cause| format!("the mapper's `{name}`: {cause}"))
    }

    fn pattern(&self) -> Result<Box<Pattern>, String> {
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

    fn csv_layout(&self) -> Result<CsvLayout, String> {
        let delimiters = self.text("delim", " \t,");
        let header = self
            .typed("header", Type::Bool, "true")?
            .is_true()
            .then(|| self.text("hdelim", &delimiters));
        Ok(CsvLayout {
            header,
            skip: self.typed("skip", Type::Int, "0")?.int().max(0) as usize,
            delimiters,
        })
    }

    /// The mapping of each kind that needs nothing but its parameters and the names it was given.
    fn mapping(&self, kind: MapperKind, ty: &Type, names: Table) -> Result<Mapping, String> {
        Ok(match kind {
            MapperKind::Simple => Mapping::Simple(self.pattern()?, Table::new()),
            MapperKind::Concurrent => Mapping::Unique(self.pattern()?),
            MapperKind::Filesys => Mapping::Found(self.pattern()?, Table::new()),
            MapperKind::Array => match names.get(&Vec::new()) {
                Some(list) => Mapping::Listed(numbered(split_names(list)?)),
                None => Mapping::Listed(numbered(names.into_values())),
            },
            MapperKind::Regexp => {
                let (pattern, template) = (self.text("match", ""), self.text("transform", ""));
                if !names.keys().all(|path| ty.has_file_at(path)) {
                    return Err(format!("the mapper's `source` does not have the shape of `{ty}`"));
                }
                let renamed = names
                    .into_iter()
                    .map(|(path, name)| Ok((path, regex::transform(&name, &pattern, &template)?)));
                Mapping::Listed(renamed.collect::<Result<_, String>>()?)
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

/// Colons separate names too, except that of a URL.
fn split_names(list: &str) -> Result<Vec<String>, String> {
    fields(list, if list.contains("://") { " \t\n," } else { " \t\n,:" })
}

impl<'p> Strand<'p> {
    pub(super) async fn map(&self, mapper: &'p Mapper) -> Outcome {
        let Datum::Node(node) = &self.frame.slots[mapper.slot] else { return Ok(()) };
        let (mut parameters, mut names) = (Parameters(Vec::new()), Table::new());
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
        instance.mapped.as_ref().map_or(Ok(()), |mapped| self.set(mapped, true.into()))
    }

    async fn read_csv(
        &self,
        node: &Node,
        parameters: &Parameters<'_>,
        is_input: bool,
    ) -> Outcome<Mapping> {
        let layout = parameters.csv_layout().map_err(at(self.span()))?;
        let source = parameters.get("file").unwrap_or(&Value::Nothing);
        let (table, values) = self
            .read(source, self.span(), |text| layout.read(&node.address().instance().ty, text))
            .await?;
        for (path, value) in values.into_iter().filter(|_| is_input) {
            self.set(&self.add_path(node, &path)?, value)?;
        }
        Ok(Mapping::Listed(table))
    }

    async fn run_external(&self, ty: &Type, parameters: &Parameters<'_>) -> Outcome<Mapping> {
        let program = parameters.text("exec", "");
        let others = parameters.0.iter().filter(|(name, _)| *name != "exec");
        let arguments =
            others.flat_map(|(name, value)| [format!("-{name}"), value.to_string()]).collect();
        let listing = self
            .ask_text(Request::Execute { program: program.clone(), arguments }, self.span())
            .await?;
        let explain = |cause| {
            Stop::from(
                Diagnostic::at(
                    self.span(),
                    format!("cannot use what the mapper `{program}` printed"),
                )
                .note(cause),
            )
        };
        read_listing(ty, &listing).map(Mapping::Listed).map_err(explain)
    }

    /// Gives an input variable its files. Whether they exist is found out when they are used.
    async fn fill(&self, node: &Node) -> Outcome {
        let instance = node.address().instance();
        let glob = instance.mapping.borrow().glob().filter(|_| instance.ty.is_composite());
        let paths = match glob {
            Some(glob) => {
                let Reply::Names(names) = self.ask(Request::List(glob), self.span()).await? else {
                    return Err(Stop::Poisoned);
                };
                instance.mapping.borrow_mut().adopt(&instance.ty, &names)
            }
            None => instance.mapping.borrow().listed_under(&[]).unwrap_or_default(),
        };
        for path in paths {
            let leaf = self.add_path(node, &path)?;
            self.set(&leaf, Value::File(File::at(leaf.address())))?;
        }
        self.fill_named(node, &instance.ty)
    }

    /// Fills the leaves that no listing found but the mapper can name, so that a missing file is
    /// reported by name.
    fn fill_named(&self, node: &Node, ty: &Type) -> Outcome {
        match (node.shape(), ty) {
            (Shape::Struct(record), _) => record
                .1
                .iter()
                .zip(&record.0.fields)
                .try_for_each(|(field, (_, ty))| self.fill_named(field, ty)),
            (_, Type::Array(array)) if array.item.is_composite() => {
                node.elements().iter().try_for_each(|element| self.fill_named(element, &array.item))
            }
            (_, Type::File(_)) if !node.is_reserved() && node.address().file_name().is_some() => {
                self.set(node, Value::File(File::at(node.address())))
            }
            _ => Ok(()),
        }
    }
}
