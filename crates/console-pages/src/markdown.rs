//! A model's Markdown. It can format text and link to the web, and nothing else.

use maud::{Markup, PreEscaped};
use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd, html};

/// The deepest nesting that is kept. Browsers cope badly with more, and no answer needs it.
const MAX_DEPTH: usize = 32;

pub fn render(text: &str) -> Markup {
    // How each open tag is to be closed, if it was kept.
    let mut open: Vec<Option<TagEnd>> = Vec::new();
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let events =
        with_definitions(text, Parser::new_ext(text, options)).filter_map(|event| match event {
            Event::Start(tag) => {
                let kept = sanitize(tag).filter(|_| open.len() < MAX_DEPTH);
                open.push(kept.as_ref().map(Tag::to_end));
                kept.map(Event::Start)
            }
            Event::End(_) => open.pop().flatten().map(Event::End),
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::TaskListMarker(is_done) => {
                Some(Event::Text(if is_done { "☑ " } else { "☐ " }.into()))
            }
            Event::SoftBreak => Some(Event::HardBreak),
            other => Some(other),
        });
    let mut markup = String::new();
    html::push_html(&mut markup, events);
    PreEscaped(markup)
}

/// Adds the link reference definitions as text. The parser gives no event for one, so it is found
/// in what lies between two events.
fn with_definitions<'a>(text: &'a str, parser: Parser<'a>) -> impl Iterator<Item = Event<'a>> {
    let mut read = 0;
    let events = parser.into_offset_iter().map(|(event, range)| (Some(event), range));
    events.chain([(None, text.len()..text.len())]).flat_map(move |(event, range)| {
        let (until, next) = match event {
            Some(Event::Start(_)) => (range.start, range.start),
            Some(Event::End(TagEnd::Item | TagEnd::BlockQuote(_))) => (range.end, range.end),
            // A list's range can include the definitions that follow it.
            Some(Event::End(TagEnd::List(_))) => (read, read),
            Some(Event::End(_)) => (read, range.end),
            _ => (range.start, range.end),
        };
        let between = text.get(read..until).filter(|it| it.contains("]:"));
        read = read.max(next);
        let mut events = Vec::new();
        if let Some(definitions) = between.and_then(|it| it.get(it.find('[')?..)) {
            let lines = definitions.lines().map(|line| line.trim_start_matches(['>', ' ']));
            let lines = lines.filter(|line| !line.is_empty());
            events.push(Event::Start(Tag::Paragraph));
            events.extend(lines.flat_map(|it| [Event::HardBreak, Event::Text(it.into())]).skip(1));
            events.push(Event::End(TagEnd::Paragraph));
        }
        events.into_iter().chain(event)
    })
}

fn sanitize(tag: Tag) -> Option<Tag> {
    Some(match tag {
        // A picture would be fetched, and so tell its server that it was seen.
        Tag::Link { dest_url, title, id, .. } | Tag::Image { dest_url, title, id, .. } => {
            url::Url::parse(&dest_url)
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()))?;
            Tag::Link { link_type: LinkType::Inline, dest_url, title, id }
        }
        Tag::Heading { .. } => Tag::Heading {
            level: HeadingLevel::H2,
            id: None,
            classes: Vec::new(),
            attrs: Vec::new(),
        },
        Tag::HtmlBlock => Tag::Paragraph,
        // A language would become a class, and an alignment a style.
        Tag::CodeBlock(_) => Tag::CodeBlock(pulldown_cmark::CodeBlockKind::Indented),
        Tag::Table(_) => Tag::Table(Vec::new()),
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_scripts_and_pictures_stay_text() {
        let text = "<script>x</script>\n\n<b onclick=y>**a**</b> [b](javascript:z) [c](/logout) ![d](https://e.invalid/\"f)";
        let expected = "<p>&lt;script&gt;x&lt;/script&gt;\n</p>\n<p>&lt;b onclick=y&gt;<strong>a</strong>&lt;/b&gt; b c \
                        <a href=\"https://e.invalid/%22f\">d</a></p>\n";
        assert_eq!(render(text).into_string(), expected);
    }

    #[test]
    fn a_link_reference_definition_is_shown_once_wherever_it_is() {
        for text in [
            "[//]: # (HERE)",
            "a\n\n[x]: <> 'HERE'\n\nb",
            "[x]: one\n[x]: HERE\ntext",
            "- a\n- [x]: HERE\n- b",
            "- a\n\n[x]: HERE",
            "> a\n>\n> [x]:\n> HERE",
            "```\n[x]: HERE\n```",
            "[x]: HERE is no definition",
        ] {
            let page = render(text).into_string();
            assert_eq!(page.matches("HERE").count(), 1, "{text:?} gives {page}");
        }
        let expected =
            "<p><a href=\"https://e.invalid/\">a</a></p>\n<p>[a]: https://e.invalid/</p>\n";
        assert_eq!(render("[a]\n\n[a]: https://e.invalid/").into_string(), expected);
    }
}
