//! Draws a plan as SVG: its streams against time with their waits, above its arena as offset against time.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use anabranch_core::{BufferId, BufferKind};

use super::Plan;
use super::timing::{Launch, Moment, Timing, Wait};

const WIDTH: f64 = 1400.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 64.0;
const ROW: f64 = 40.0;
const BAR: f64 = 22.0;
const ARENA_HEIGHT: f64 = 380.0;

/// The assumed width of a character, in pixels.
const CHARACTER_WIDTH: f64 = 6.3;

/// Paul Tol's light scheme, which the colour-blind can tell apart, and black text can stand on.
const COLOURS: [&str; 8] =
    ["#77aadd", "#ee8866", "#44bb99", "#eedd88", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00"];

const STYLE: &str = "text{font:11px sans-serif;fill:#222;pointer-events:none}.title{font-size:15px;font-weight:bold}\
.end{text-anchor:end}.mid{text-anchor:middle}.grid{stroke:#ddd}.box{stroke:#fff;stroke-width:.5}\
.box:hover{stroke:#000;stroke-width:1.5}.wait{stroke:#222;stroke-width:.8}.wait:hover{stroke:#c00;stroke-width:2.5;opacity:1}\
.bound{stroke:#c00;stroke-dasharray:6 4}";

/// A pipelined loop is drawn for fewer steps than show it in full flight, if they would have more launches than this.
const MOST_LAUNCHES: usize = 20_000;

/// From a moment of a step until a later time.
#[derive(Clone, Copy)]
struct Span {
    step: u32,
    start: Moment,
    end: u64,
}

struct Picture<'a> {
    plan: &'a Plan,
    steps: u32,
    timing: Timing,
    /// For each buffer and step, from its first use to the end of its last.
    lives: BTreeMap<(BufferId, u32), Span>,
    makespan: u64,
}

impl Plan {
    /// A picture of the predicted run, with names on hover. It has one step of a loop, or several if they overlap.
    pub fn to_svg(&self) -> String {
        Picture::of(self).to_string()
    }
}

/// A user's text, with what XML cannot hold spelt out.
fn escaped(text: impl IntoIterator<Item = char>) -> String {
    let is_unwritable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text: String = text
        .into_iter()
        .map(|c| if is_unwritable(c) { c.escape_default().to_string() } else { c.into() })
        .collect();
    quick_xml::escape::escape(text).into_owned()
}

/// Round values from 0 to `end`, a handful of them, in units of `base` to some power, with that power.
fn ticks(end: u64, base: u64) -> impl Iterator<Item = (u64, u64, usize)> {
    let power = (end / 5).max(1).ilog(base);
    let (unit, factors) = (base.pow(power), [1, 2, 5, 10, 20, 50, 100, 200, 500]);
    let factor = factors.into_iter().find(|factor| end / unit / factor <= 10).unwrap_or(1000);
    (0..=end / unit / factor).map(move |tick| (tick * factor * unit, tick * factor, power as usize))
}

impl<'a> Picture<'a> {
    fn of(plan: &'a Plan) -> Self {
        let steps = match plan.verified().plan().steps_in_flight() {
            1 => 1,
            in_flight => (2 * in_flight).min((MOST_LAUNCHES / plan.kernels().max(1)).max(2) as u32),
        };
        let (timing, mut lives) = (Timing::of(plan, steps), BTreeMap::new());
        for &Launch { kernel, step, start, end } in &timing.launches {
            for access in plan.verified().graph().accesses(kernel) {
                let life = lives.entry((access.buffer(), step)).or_insert(Span { step, start, end });
                if start.time < life.start.time {
                    life.start = start;
                }
                life.end = end.max(life.end);
            }
        }
        Self { plan, steps, makespan: timing.makespan(), timing, lives }
    }

    fn x(&self, time: u64) -> f64 {
        LEFT + (RIGHT - LEFT) * time as f64 / self.makespan.max(1) as f64
    }

    fn row(&self, stream: usize) -> f64 {
        TOP + ROW * stream as f64
    }

    fn floor(&self) -> f64 {
        self.row(self.plan.streams()) + 16.0 + ARENA_HEIGHT
    }

    fn y(&self, offset: u64) -> f64 {
        self.floor() - ARENA_HEIGHT * offset as f64 / self.plan.arena_bytes().max(1) as f64
    }

    fn axes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let floor = self.floor();
        for (time, count, power) in ticks(self.makespan, 1000) {
            let x = self.x(time);
            let prefix = if count == 0 { "" } else { ["", "k", "M", "G", "T", "P", "E"][power] };
            write!(f, r#"<path class="grid" d="M{x:.1} {}V{floor}"/>"#, TOP - 6.0)?;
            writeln!(f, r#"<text class="mid" x="{x:.1}" y="{}">{count}{prefix}</text>"#, floor + 16.0)?;
        }
        let label = LEFT - 8.0;
        for (offset, count, power) in ticks(self.plan.arena_bytes(), 1024) {
            let y = self.y(offset);
            let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
            write!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            writeln!(f, r#"<text class="end" x="{label}" y="{:.1}">{count} {unit}</text>"#, y + 4.0)?;
        }
        for stream in 0..self.plan.streams() {
            let y = self.row(stream) + 15.0;
            writeln!(f, r#"<text class="end" x="{label}" y="{y}">stream {stream}</text>"#)?;
        }
        let caption = match self.steps {
            1 => {
                "predicted time, in the kernels' costs; a buffer has the colour of the stream that first uses it"
            }
            _ => "predicted time, in the kernels' costs; each step has a colour",
        };
        writeln!(f, r#"<text class="mid" x="{}" y="{}">{caption}</text>"#, LEFT.midpoint(RIGHT), floor + 36.0)
    }

    /// A box with its name on hover, and written in it where there is room.
    fn labelled_box(
        &self,
        f: &mut Formatter<'_>,
        Span { step, start, end }: Span,
        [y, height]: [f64; 2],
        name: &str,
        facts: &str,
    ) -> fmt::Result {
        let (hue, step) = if self.steps > 1 {
            (step as usize, format!("step {step}, "))
        } else {
            (start.stream, String::new())
        };
        let (x, colour) = (self.x(start.time), COLOURS[hue % COLOURS.len()]);
        let (width, height) = ((self.x(end) - x).max(1.0), height.max(1.0));
        write!(
            f,
            r#"<rect class="box" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}">"#
        )?;
        writeln!(f, "<title>{}\n{step}{facts}</title></rect>", escaped(name.chars()))?;
        // The end of a long name tells more than its start, which it shares with others.
        let (room, len) = (((width - 6.0) / CHARACTER_WIDTH) as usize, name.chars().count());
        if height >= 14.0 && room >= len.min(10) {
            let label = if len <= room {
                escaped(name.chars())
            } else {
                escaped("…".chars().chain(name.chars().skip(len + 1 - room)))
            };
            let (x, y) = (x + width / 2.0, y + height / 2.0 + 4.0);
            writeln!(f, r#"<text class="mid" x="{x:.1}" y="{y:.1}">{label}</text>"#)?;
        }
        Ok(())
    }

    fn streams(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &Launch { kernel, step, start, end } in &self.timing.launches {
            let name = self.plan.graph().kernel_name(kernel).unwrap_or_default();
            let facts = format!("from {} to {end}", start.time);
            self.labelled_box(f, Span { step, start, end }, [self.row(start.stream), BAR], name, &facts)?;
        }
        // Many waits would hide the kernels.
        let opacity = (8.0 / (self.timing.waits.len() as f64).sqrt()).clamp(0.15, 0.9);
        for &Wait { event, record: from, end: to } in &self.timing.waits {
            let edge = |own: Moment, other: Moment| {
                (self.x(own.time), self.row(own.stream) + if other.stream > own.stream { BAR } else { 0.0 })
            };
            let ((x1, y1), (x2, y2)) = (edge(from, to), edge(to, from));
            write!(
                f,
                r#"<path class="wait" opacity="{opacity:.2}" marker-end="url(#head)" d="M{x1:.1} {y1}L{x2:.1} {y2}">"#
            )?;
            writeln!(
                f,
                "<title>stream {} waits for stream {}, by {event}</title></path>",
                to.stream, from.stream
            )?;
        }
        Ok(())
    }

    fn arena(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verified = self.plan.verified();
        for (&(id, step), &life) in &self.lives {
            let buffer = verified.graph().buffers()[id.index()];
            if let (BufferKind::Feature, bytes @ 1.., Some(offset)) =
                (buffer.kind(), buffer.bytes(), verified.offset(id, step))
            {
                let top = self.y(offset + bytes);
                let name = &self.plan.graph().buffer_names()[id.index()];
                let facts = format!("{bytes} bytes at {offset}");
                self.labelled_box(f, life, [top, self.y(offset) - top], name, &facts)?;
            }
        }
        if let Some(bound @ 1..) = self.plan.lower_bound_bytes() {
            let y = self.y(bound);
            writeln!(f, r#"<path class="bound" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            writeln!(f, r#"<text class="end" x="{RIGHT}" y="{:.1}">lower bound</text>"#, y - 4.0)?;
        }
        Ok(())
    }
}

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (plan, height) = (self.plan, self.floor() + 48.0);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">"#
        )?;
        writeln!(f, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
        writeln!(
            f,
            r#"<marker id="head" markerWidth="5" markerHeight="5" refX="5" refY="2.5" orient="auto"><path d="M0 0L5 2.5L0 5z"/></marker>"#
        )?;
        let counts = [(plan.kernels(), "kernel"), (plan.streams(), "stream"), (plan.waits(), "wait")];
        let [kernels, streams, waits] =
            counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let period = plan.period().map_or(String::new(), |period| format!(" with a period of {period}"));
        let step = match self.steps {
            _ if !plan.is_loop() => String::new(),
            1 => format!("One step of a loop{period}: "),
            steps => format!("{steps} steps of a loop{period}: "),
        };
        writeln!(
            f,
            r#"<text class="title" x="{LEFT}" y="34">{step}{kernels} on {streams}, with {waits} and an arena of {} bytes</text>"#,
            plan.arena_bytes()
        )?;
        self.axes(f)?;
        self.streams(f)?;
        self.arena(f)?;
        writeln!(f, "</svg>")
    }
}
