//! Groups of horizontal bars on one scale, as SVG.

// The page shows through, so every colour is a middle tone that stands out from white and from black.
pub const TEAL: &str = "#14a394";
pub const BLUE: &str = "#3d74e0";
pub const GREY: &str = "#8d959e";
const TEXT: &str = "#737c87";

const WIDTH: usize = 820;
const HEADING: usize = 36;
const ROW: usize = 19;
const GAP: usize = 16;
const BARS_FROM: usize = 390;
/// Leaves room for the figure after the longest bar.
const LONGEST_BAR: f64 = (WIDTH - BARS_FROM - 75) as f64;

pub struct Bar {
    pub name: String,
    pub value: f64,
    pub text: String,
    pub colour: &'static str,
}

pub struct Group {
    pub title: &'static str,
    pub bars: Vec<Bar>,
}

pub fn svg(title: &str, groups: &[Group]) -> String {
    let most = groups.iter().flat_map(|group| &group.bars).map(|bar| bar.value).fold(1.0, f64::max);
    let mut lines = vec![
        format!("<title>{title}</title>"),
        format!(r#"<text x="{BARS_FROM}" y="20" font-weight="600">{title}</text>"#),
    ];
    let mut top = HEADING;
    for Group { title, bars } in groups {
        lines.push(format!(r#"<text x="4" y="{}" font-weight="600">{title}</text>"#, top + 12));
        for Bar { name, value, text, colour } in bars {
            let (length, baseline) = (value / most * LONGEST_BAR, top + 12);
            let (before, after) = (BARS_FROM - 8, BARS_FROM as f64 + length + 6.0);
            lines.extend([
                format!(r#"<text x="{before}" y="{baseline}" text-anchor="end">{name}</text>"#),
                format!(
                    r#"<rect x="{BARS_FROM}" y="{top}" width="{length:.1}" height="15" fill="{colour}"/>"#
                ),
                format!(r#"<text x="{after:.1}" y="{baseline}">{text}</text>"#),
            ]);
            top += ROW;
        }
        top += GAP;
    }
    let size = format!(r#"width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}""#);
    let style = format!(r#"font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}""#);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" {size} {style}>\n{}\n</svg>\n",
        lines.join("\n")
    )
}
