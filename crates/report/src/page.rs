//! The frame of a page. It holds no script and loads nothing, and its policy forbids both.

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use crate::chart::drawing::CHART_STYLE;
use crate::unit::Unit;

const PAGE_STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// A headline number. Two runs are compared by the figures that share a label.
#[derive(Clone, Debug)]
pub struct Figure {
    /// What it measures.
    pub label: String,
    /// The number.
    pub value: f64,
    /// How the number is written.
    pub unit: Unit,
}

impl Figure {
    /// A figure with all its parts.
    pub fn new(label: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self { label: label.into(), value, unit }
    }

    /// The number as people read it.
    pub fn text(&self) -> String {
        self.unit.format(self.value)
    }
}

/// A titled part of a page.
#[derive(Clone, Debug)]
pub struct Panel {
    /// Its heading, which also links to it from the top of the page.
    pub title: String,
    /// What it shows.
    pub body: Markup,
}

impl Panel {
    /// A panel around a chart, a table or any markup.
    pub fn new(title: impl Into<String>, body: impl Render) -> Self {
        Self { title: title.into(), body: body.render() }
    }
}

/// One self-contained HTML file.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Its heading.
    pub title: String,
    /// The command line that the page is about, if any.
    pub command: String,
    /// Short facts under the title, such as a host and a date.
    pub facts: Vec<String>,
    /// What comes before the figures, such as a verdict.
    pub lead: Markup,
    /// The headline numbers.
    pub figures: Vec<Figure>,
    /// The parts below those, in order.
    pub panels: Vec<Panel>,
}

impl Page {
    /// An empty page.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// The whole document.
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    link rel="icon" href="data:,";
                    title { (self.title) " · regatta" }
                    style { (PreEscaped(CHART_STYLE)) (PreEscaped(PAGE_STYLE)) }
                }
                body {
                    (self.header())
                    main {
                        @for (index, panel) in self.panels.iter().enumerate() {
                            section id={ "p" (index) } { h2 { (panel.title) } (panel.body) }
                        }
                    }
                }
            }
        };
        page.into_string()
    }

    fn header(&self) -> Markup {
        html! {
            header {
                nav {
                    span.brand {
                        svg viewBox="0 0 20 20" width="20" height="20" aria-hidden="true" {
                            path d="M11 1v13H2zM13 5l5 9h-5zM2 16h16l-2 3H5z" {}
                        }
                        "regatta"
                    }
                    @for (index, panel) in self.panels.iter().enumerate() {
                        a href={ "#p" (index) } { (panel.title) }
                    }
                }
                h1 { (self.title) }
                @if !self.command.is_empty() { code.command { (self.command) } }
                p.facts { @for fact in &self.facts { span { (fact) } " " } }
                (self.lead)
                @if !self.figures.is_empty() {
                    dl.figures {
                        @for figure in &self.figures {
                            div { dt { (figure.label) } dd { (figure.text()) } }
                        }
                    }
                }
            }
        }
    }
}

/// Puts charts or tables side by side, or one under another on a narrow screen.
pub fn beside(parts: impl IntoIterator<Item = Markup>) -> Markup {
    html! { div.beside { @for part in parts { div { (part) } } } }
}

/// A quiet remark under a chart or table.
pub fn note(text: impl AsRef<str>) -> Markup {
    html! { p.note { (text.as_ref()) } }
}
