//! A run's results, as tables on the terminal, as JSON, and as a page with plots.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use html_escape::encode_text;
use plotters::prelude::*;

const COLOURS: [RGBColor; 6] = [
    RGBColor(31, 119, 180),
    RGBColor(230, 120, 20),
    RGBColor(44, 150, 44),
    RGBColor(200, 40, 40),
    RGBColor(140, 95, 185),
    RGBColor(110, 110, 110),
];

pub struct Report {
    pub title: String,
    /// How it was measured.
    pub method: String,
    pub tables: Vec<Table>,
    pub plots: Vec<Plot>,
    pub figures: serde_json::Value,
    /// The checks that failed.
    pub faults: Vec<String>,
}

pub struct Table {
    pub head: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

pub struct Plot {
    pub title: String,
    pub x: &'static str,
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
}

/// Three significant digits, or a whole number with its thousands marked.
pub fn figure(value: f64) -> String {
    if value.abs() < 100. && value.fract() != 0. {
        return format!("{value:.*}", if value.abs() < 10. { 2 } else { 1 });
    }
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0. { "-" } else { "" }, groups.join(","))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

impl Table {
    pub fn of_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, f64)>) -> Self {
        let rows = pairs.into_iter().map(|(name, value)| vec![name.to_owned(), figure(value)]).collect();
        Self { head: vec!["Measure", "Value"], rows }
    }
}

impl Report {
    /// Returns whether every check passed.
    pub fn publish(&self, json: Option<&Path>, html: Option<&Path>) -> Result<bool> {
        println!("\n{}\n{}\n", self.title, self.method);
        for Table { head, rows } in &self.tables {
            println!(
                "{}\n",
                comfy_table::Table::new()
                    .load_style(comfy_table::presets::ASCII_MARKDOWN)
                    .set_header(head)
                    .add_rows(rows)
            );
        }
        println!("{}", self.verdict());
        let write =
            |path: &Path, text| fs::write(path, text).with_context(|| format!("cannot write {}", path.display()));
        if let Some(path) = json {
            let Self { title, method, figures, faults, .. } = self;
            write(
                path,
                format!(
                    "{:#}\n",
                    serde_json::json!({"title": title, "method": method, "faults": faults, "figures": figures})
                ),
            )?;
        }
        if let Some(path) = html {
            write(path, self.page()?)?;
        }
        Ok(self.faults.is_empty())
    }

    fn verdict(&self) -> String {
        if self.faults.is_empty() {
            "Every check passed.".to_owned()
        } else {
            format!("FAILED: {}.", self.faults.join("; "))
        }
    }

    fn page(&self) -> Result<String> {
        let (title, method, verdict) = (encode_text(&self.title), encode_text(&self.method), self.verdict());
        let mut page = format!(
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
             <title>{title}</title><style>{}</style><h1>{title}</h1><p>{method}<p><b>{}</b>",
            include_str!("report.css"),
            encode_text(&verdict)
        );
        for Table { head, rows } in &self.tables {
            page += "<table><tr>";
            head.iter().try_for_each(|name| write!(page, "<th>{}", encode_text(name)))?;
            for row in rows {
                page += "<tr>";
                row.iter().try_for_each(|cell| write!(page, "<td>{}", encode_text(cell)))?;
            }
            page += "</table>";
        }
        for plot in &self.plots {
            write!(page, "<h2>{}</h2>{}", encode_text(&plot.title), plot.svg()?)?;
        }
        Ok(page)
    }
}

impl Plot {
    fn svg(&self) -> Result<String> {
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let left = points().map(|point| point.0).reduce(f64::min).unwrap_or(0.);
        let (right, top) = points().fold((left + 1., 1e-9_f64), |(right, top), (x, y)| (right.max(*x), top.max(*y)));
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (840, 300)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area);
        let mut chart = chart
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(76)
            .build_cartesian_2d(left..right, 0. ..top * 1.25)?;
        let (label, font) = (|value: &f64| figure(*value), ("sans-serif", 15));
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .y_labels(6)
            .x_desc(self.x)
            .label_style(font)
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .draw()?;
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.into_iter().cycle()) {
            let style = colour.stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), style).point_size(2))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font(font)
            .background_style(WHITE.mix(0.85))
            .draw()?;
        drop((chart, area));
        Ok(svg)
    }
}
