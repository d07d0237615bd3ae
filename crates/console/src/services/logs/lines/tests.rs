use ac_protocol::job::Event;

use super::*;
use crate::services::logs::terminal::Color;

fn render(events: impl IntoIterator<Item = Event>) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut renderer = Renderer::new(Vec::from_iter(Some(1..u64::MAX)), |line| lines.push(line));
    let mut layout = Layout::default();
    for event in events {
        layout.advance(&event, layout.position + ac_log::encoded_len(&event), &mut renderer);
    }
    renderer.finish();
    assert_eq!(layout.lines, lines.len() as u64);
    lines
}

/// Of the log of job 1.
fn length_of(dir: &tempfile::TempDir) -> u64 {
    ac_log::LogFile::new(dir.path().join(JobLog::file_name(1)), 0).end()
}

fn texts(lines: Vec<Line>) -> Vec<String> {
    lines.into_iter().map(|line| line.text).collect()
}

#[test]
fn output_looks_as_in_a_terminal_wherever_it_is_cut() {
    let cases: [(&[u8], &[&str]); 16] = [
        (
            b"a 1%\nb 1%\n\x1b[2Aa 50%\nb 9%\n\x1b[2F\x1b[2Ka done\n\x1b[Kb ok\n",
            &["a done", "b ok"],
        ),
        (b"one\ntwo\nthree\n\x1b[2A\x1b[Jnew\n", &["one", "new", ""]),
        (b"top\nx\n\x1b[99Aup\x1b[99B\rend\n\x1b[0m", &["upp", "x", "end"]),
        (b"wait\x1b7 ...\nnext\n\x1b8 done\x1b[K", &["wait done", "next"]),
        (b"10%\r55% long\rdone\x1b[K\x1b]0;title\x07!\r\n", &["done!"]),
        ("日本語\rab\n界\tx\ne\u{301}".as_bytes(), &["ab本語", "界      x", "e\u{301}"]),
        (b"abcdef\x1b[3D\x1b[P\x08\x1b[@_", &["ab_cef"]),
        (b"kept\x1b[H\x1b[2Jagain", &["kept", "again"]),
        (b"open\x1b]never ended\nstill", &["open", "still"]),
        ("\x1b]0;title\u{9c}shown\nnext".as_bytes(), &["shown", "next"]),
        (b"\x1b]0;title\x9cshown\n\x9c", &["shown", "\u{fffd}"]),
        ("old\n\x1b]0;✜ Ü ©\x07\x1b[Anew".as_bytes(), &["new"]),
        (b"old\n\x1bktitle\x1b\\\x1b[Anew", &["new"]),
        (b"caf\xe9\n\xff", &["caf\u{fffd}", "\u{fffd}"]),
        (b"\x1b(0lqk\x1b(B\n\n\tx", &["┌─┐", "", "        x"]),
        (b"\x1b[?1049hfull\x1b[?1049l\n=\x1b[3b", &["full", "===="]),
    ];
    for (bytes, expected) in cases {
        for cut in 0..bytes.len() {
            let events = [&bytes[..cut], &bytes[cut..]].map(|part| Event::stdout(part.to_vec()));
            assert_eq!(texts(render(events)), expected, "cut at {cut}");
        }
    }
}

#[test]
fn colours_carry_over_lines_and_past_the_last_column() {
    let long = "x".repeat(5000);
    let text = format!("\x1b[7;38;5;208ma\nb\x1b[m\n{long}\r{long}\x1b[48;2;1;2;3mend");
    let lines = render([Event::stdout(text)]);
    let pen = lines[1].pens[0].1;
    assert_eq!((pen.is_inverse(), pen.foreground()), (true, Some(Color::Indexed(208))));
    assert_eq!(lines[2].text, long + "end");
    let (start, pen) = *lines[2].pens.last().unwrap();
    assert_eq!((start, pen.background()), (5000, Some(Color::rgb(1, 2, 3))));
}

#[test]
fn each_output_redraws_only_its_own_lines_and_none_before_a_gap() {
    let events = [
        Event::stderr("bar 1\n"),
        Event::stdout("half a "),
        Event::stderr("\x1b[Abar 2\n"),
        Event::stdout("line\ncut"),
        Event::gap("lost"),
        Event::stdout("rest"),
        Event::stderr("\x1b[Abar 3\n"),
    ];
    assert_eq!(texts(render(events)), ["bar 2", "half a line", "cut", "lost", "rest", "bar 3"]);
}

#[test]
fn lines_and_markers_are_alike_from_wherever_they_are_read() {
    let dir = tempfile::tempdir().unwrap();
    let log = JobLog::new(dir.path(), 1);
    let mut text = String::new();
    for step in 0..60 {
        text += &format!("\x1b[1m--- step {step}\x1b[m\n");
        text += &format!("{}\n", "x".repeat(150)).repeat(step * 3);
        text += &format!("a\nb\n{}", format!("\x1b[2Aa {step}\nb {step}\n").repeat(40));
    }
    let pieces = text.as_bytes().chunks(7001).map(|piece| Event::stdout(piece.to_vec()));
    let events = Vec::from_iter(pieces.flat_map(|piece| [piece, Event::stderr(".")]));
    log.write(0, &events).unwrap();
    let whole = texts(render(events));
    let IndexPart { points, markers, .. } = index(&log, Layout::default(), length_of(&dir));
    assert!(points.len() > 4 && markers.len() > 50);
    for (step, (line, _)) in markers.into_iter().enumerate() {
        assert_eq!(whole[line as usize - 1], format!("--- step {step}"));
    }
    for point in points {
        let stored = serde_json::to_string(&point.state).unwrap();
        let range = point.lines + 1..(point.lines + 300).min(whole.len() as u64 + 1);
        let expected = &whole[range.start as usize - 1..range.end as usize - 1];
        let mut lines = Vec::new();
        let start = serde_json::from_str(&stored).unwrap();
        draw(&log, length_of(&dir), vec![range], vec![start], |line| lines.push(line));
        assert_eq!(texts(lines), expected);
    }
}

#[test]
fn what_cannot_be_read_for_a_while_is_indexed_later() {
    let dir = tempfile::tempdir().unwrap();
    let log = JobLog::new(dir.path(), 1);
    log.write(0, &vec![Event::stdout("x\n".repeat(16 << 10)); 16]).unwrap();
    let length = length_of(&dir);
    let path = dir.path().join(JobLog::file_name(1));
    let whole = std::fs::read(&path).unwrap();

    std::fs::remove_file(&path).unwrap();
    assert!(index(&log, Layout::default(), length).points.is_empty());
    std::fs::create_dir(&path).unwrap();
    assert!(index(&log, Layout::default(), length).points.is_empty());
    std::fs::remove_dir(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let half = index(&log, Layout::default(), length).points.pop().unwrap();

    std::fs::write(&path, whole).unwrap();
    let end = index(&log, half.state, length).points.pop().unwrap();
    assert_eq!((end.position, end.lines), (length, 16 << 14));
}

#[test]
fn a_line_that_is_written_between_two_erasures_is_erased() {
    let text = "a\nb\nc\n\x1b[3A\x1b[J\x1b[J\nnew\n\x1b[2A\x1b[Jtop";
    assert_eq!(texts(render([Event::stdout(text)])), ["top", "", ""]);
}

#[test]
fn endless_redrawing_and_an_endless_line_settle() {
    for piece in ["a\nb\n\x1b[2A".repeat(8 << 10), "x".repeat(64 << 10)] {
        let mut layout = Layout::default();
        let event = Event::stdout(piece);
        for _ in 0..40 {
            layout.advance(&event, layout.position + (64 << 10), &mut Vec::new());
        }
        assert!(layout.first_unsettled() > 1 && layout.lines <= 10, "{layout:?}");
    }
}

#[test]
fn a_repeat_is_whole_or_says_what_it_leaves_out() {
    let lines = texts(render([Event::stdout("=\x1b[399b\n-\x1b[999b|\x1b[5b\n界\x1b[299b")]));
    let cut = "-".repeat(500) + "[and 500 more]|[and 5 more]";
    assert_eq!(lines, ["=".repeat(400), cut, "界".repeat(250) + "[and 50 more]"]);
}

#[test]
fn a_redraw_of_a_line_that_is_out_of_reach_overwrites_no_other() {
    let old = Vec::from_iter((1..=200).map(|number| format!("line {number}")));
    for (redraw, added) in [
        ("\x1b[200A\x1b[2Knew\r\x1b[200Bend".into(), ["new", "end"]),
        ("\x1b[A".repeat(150) + "new\x1b[9A\rend", ["new", "end"]),
        ("\x1b[200Aa\nb\n\x1b[2Anew\nend".into(), ["new", "end"]),
        ("\x1b8a\nb\n\x1b8new\nend".into(), ["new", "end"]),
    ] {
        let lines = texts(render([Event::stdout(format!("\x1b7{}\n{redraw}", old.join("\n")))]));
        assert_eq!(lines[..200], old, "{redraw:?}");
        assert_eq!(lines[200..], added, "{redraw:?}");
    }
}

#[test]
fn a_match_is_found_across_the_break_in_a_line_but_not_across_a_gap_or_a_line_feed() {
    let found = |between: Vec<Event>| {
        let dir = tempfile::tempdir().unwrap();
        let log = JobLog::new(dir.path(), 1);
        let mut events = vec![Event::stdout("x".repeat(32 << 10)); 7];
        events.push(Event::stdout("x".repeat(32 << 10) + "NEE"));
        events.extend(between.into_iter().chain([Event::stdout("dle\nnee\ndle\n")]));
        log.write(0, &events).unwrap();
        search(&log, length_of(&dir), "needle").lines
    };
    assert_eq!(found(vec![]), [2]);
    assert_eq!(found(vec![Event::stderr("other\n".repeat(200))]), [202]);
    assert_eq!(found(vec![Event::gap("lost")]), [0; 0]);
}

#[test]
fn a_search_says_when_a_part_of_the_log_cannot_be_read() {
    let dir = tempfile::tempdir().unwrap();
    let log = JobLog::new(dir.path(), 1);
    log.write(0, &[Event::stdout("needle\n")]).unwrap();
    let found = |length| search(&log, length, "needle");
    assert!(!found(length_of(&dir)).incomplete);
    let cut_short = found(length_of(&dir) + 100);
    assert_eq!((cut_short.lines, cut_short.incomplete), (vec![1], true));
}
