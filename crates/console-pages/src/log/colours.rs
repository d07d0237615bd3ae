//! A terminal's colours, with text lightened or darkened as far as it must be to stay readable.

use ac_console::services::logs::terminal::{Color, Pen};

type Rgb = [u8; 3];

/// These three are in `assets/log.css` too. `MARKED` is the lightest that a row's background gets.
const TEXT: Rgb = [0xe3, 0xe7, 0xee];
const BACKGROUND: Rgb = [0x12, 0x15, 0x1b];
const MARKED: Rgb = [0x33, 0x2c, 0x12];
/// WCAG's level AA, with room for rounding.
const MIN_CONTRAST: f64 = 4.6;
const BASIC: [u32; 16] = [
    0x1c2028, 0xff7b72, 0x56d364, 0xe3b341, 0x6ca8ff, 0xd2a0ff, 0x4fd0dc, 0xc9d1d9, 0x8b95a7,
    0xffa198, 0x7ee29a, 0xf2d06b, 0x9ac4ff, 0xe5bdff, 0x8be9f0, 0xffffff,
];

/// The CSS colours of text and of its background, where they are not the log's own.
pub fn of(pen: &Pen) -> [Option<String>; 2] {
    let (text, background) = resolve(pen.foreground(), pen.background(), pen.is_inverse());
    let text =
        if pen.is_faint() { mix(text, background.unwrap_or(BACKGROUND), 0.35) } else { text };
    let text = Some(readable(text, background.unwrap_or(MARKED))).filter(|text| *text != TEXT);
    [text, background].map(|colour| colour.map(|rgb| format!("#{}", hex::encode(rgb))))
}

fn resolve(text: Option<Color>, background: Option<Color>, is_inverse: bool) -> (Rgb, Option<Rgb>) {
    let text = text.map_or(TEXT, rgb);
    let background = background.map(rgb);
    if is_inverse { (background.unwrap_or(BACKGROUND), Some(text)) } else { (text, background) }
}

fn rgb(colour: Color) -> Rgb {
    match colour {
        Color::Indexed(basic @ ..16) => {
            let [_, red, green, blue] = BASIC[usize::from(basic)].to_be_bytes();
            [red, green, blue]
        }
        Color::Indexed(cube @ ..232) => [36, 6, 1]
            .map(|place| (cube - 16) / place % 6)
            .map(|level| if level == 0 { 0 } else { 55 + 40 * level }),
        Color::Indexed(grey) => [8 + 10 * (grey - 232); 3],
        Color::RGB(it) => [it.r, it.g, it.b],
    }
}

fn readable(text: Rgb, background: Rgb) -> Rgb {
    const STEPS: u8 = 20;
    let [black, white] = [[0; 3], [255; 3]];
    let is_dark = contrast(white, background) > contrast(black, background);
    let extreme = if is_dark { white } else { black };
    (0..STEPS)
        .map(|step| mix(text, extreme, f64::from(step) / f64::from(STEPS)))
        .find(|&mixed| contrast(mixed, background) >= MIN_CONTRAST)
        .unwrap_or(extreme)
}

fn mix(from: Rgb, to: Rgb, share: f64) -> Rgb {
    [0, 1, 2].map(|at| (f64::from(from[at]) * (1.0 - share) + f64::from(to[at]) * share) as u8)
}

fn contrast(a: Rgb, b: Rgb) -> f64 {
    let [a, b] = [a, b].map(|colour| luminance(colour) + 0.05);
    a.max(b) / a.min(b)
}

fn luminance(colour: Rgb) -> f64 {
    let [red, green, blue] = colour.map(|channel| match f64::from(channel) / 255.0 {
        low @ ..=0.04045 => low / 12.92,
        high => ((high + 0.055) / 1.055).powf(2.4),
    });
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_of_colours_is_readable_and_a_readable_one_is_left_alone() {
        let palette = Vec::from_iter((0..=255).map(|index| rgb(Color::Indexed(index))));
        for &background in palette.iter().chain([&MARKED]) {
            for &text in palette.iter().step_by(5) {
                assert!(contrast(readable(text, background), background) >= 4.5);
            }
        }
        assert_eq!(readable(palette[208], MARKED), [0xff, 0x87, 0x00]);
        assert_eq!(resolve(Some(Color::Indexed(244)), None, true), (BACKGROUND, Some([0x80; 3])));
    }
}
