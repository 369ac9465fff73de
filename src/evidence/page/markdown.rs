//! An agent's Markdown as HTML that runs nothing and fetches nothing. HTML within it is shown as text.

use std::collections::HashSet;

use pulldown_cmark::{CodeBlockKind, CowStr, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

/// Text whose lists, quotes and emphasis lie deeper within each other than this is not rendered.
const DEEPEST_NESTING: usize = 64;

/// Its headings start at `top_level`. A picture becomes a link: to where `locate` finds it in the page, or to its address.
pub fn html(text: &str, top_level: usize, locate: impl Fn(&str) -> Option<String>) -> String {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let text = crate::text::printable(text.trim_start_matches('\u{feff}'));
    let (mut events, mut depth, mut headings) = (Vec::new(), 0, Headings { top_level, open: Vec::new() });
    // Any other relative address would lead nowhere, or to some other part of the page.
    let address = |written: CowStr<'_>, kind| -> CowStr<'static> {
        let is_absolute = kind == LinkType::Email || pattern!(r"^\w+:").is_match(&written);
        locate(&written).or(is_absolute.then(|| written.to_string())).unwrap_or_default().into()
    };
    for event in Parser::new_ext(&text, options) {
        depth += usize::from(matches!(event, Event::Start(_)));
        depth -= usize::from(matches!(event, Event::End(_)));
        if depth > DEEPEST_NESTING {
            return format!("<pre>{}</pre>", ammonia::clean_text(&text));
        }
        match event {
            Event::Html(markup) | Event::InlineHtml(markup) => events.push(Event::Text(markup)),
            Event::Start(Tag::HtmlBlock) => {
                events.push(Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)))
            }
            Event::End(TagEnd::HtmlBlock) => events.push(Event::End(TagEnd::CodeBlock)),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info)))
                if pattern!(r"^[\w+#-]+$").is_match(&info) =>
            {
                events.push(Event::Html(format!("<pre><code data-language=\"{info}\">").into()));
            }
            Event::TaskListMarker(is_done) => {
                events.push(Event::Text(if is_done { "☑ " } else { "☐ " }.into()))
            }
            Event::Start(Tag::Heading { level, .. }) => {
                headings.open(level);
                events.push(Event::Html(format!("<h{}>", headings.level()).into()));
            }
            Event::End(TagEnd::Heading(_)) => {
                events.push(Event::Html(format!("</h{}>", headings.level()).into()))
            }
            Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
                let dest_url = address(dest_url, link_type);
                events.extend([
                    Event::Start(Tag::Link { link_type, dest_url, title, id }),
                    Event::Text("Picture: ".into()),
                ]);
            }
            Event::End(TagEnd::Image) => events.push(Event::End(TagEnd::Link)),
            Event::Start(Tag::Link { link_type, dest_url, title, id }) => {
                let dest_url = address(dest_url, link_type);
                events.push(Event::Start(Tag::Link { link_type, dest_url, title, id }));
            }
            other => events.push(other),
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    sanitised(&html)
}

fn sanitised(html: &str) -> String {
    ammonia::Builder::default()
        .rm_tags(["img"])
        .add_tag_attributes("code", ["data-language"])
        .url_schemes(HashSet::from(["http", "https", "mailto"]))
        .url_relative(ammonia::UrlRelative::Custom(Box::new(only_within_page)))
        .clean(html)
        .to_string()
}

fn only_within_page(address: &str) -> Option<std::borrow::Cow<'_, str>> {
    address.starts_with('#').then(|| address.into())
}

/// Fits a text's headings into the page's own, with no level left out.
struct Headings {
    top_level: usize,
    /// The levels as they were written, from the outermost heading to the present one.
    open: Vec<HeadingLevel>,
}

impl Headings {
    fn open(&mut self, level: HeadingLevel) {
        self.open.retain(|&outer| outer < level);
        self.open.push(level);
    }

    fn level(&self) -> usize {
        (self.top_level + self.open.len() - 1).min(6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(text: &str) -> String {
        html(text, 3, |address| address.ends_with("shot.png").then(|| "#picture-1".to_owned()))
    }

    #[test]
    fn markdown_is_rendered_within_the_headings_of_the_page() {
        let html = rendered(
            "\u{feff}## Spec\r\n\r\n#### Cases\n- [x] **one**\n\n```py\nx\n```\n|a|\n|-|\n|b|\n\n![It](./shot.png)",
        );
        for part in [
            "<h3>Spec</h3>",
            "<h4>Cases</h4>",
            "☑ <strong>one",
            "data-language=\"py\"",
            "<td>b",
            "href=\"#picture-1\"",
        ] {
            assert!(html.contains(part), "{part} is not in {html}");
        }
    }

    #[test]
    fn markup_stays_text_and_nothing_runs_or_is_fetched() {
        let html = rendered(
            "<script>alert(1)</script>\n\nA Vec<String>, <img src=x onerror=y> [a](javascript:alert(1)) \
             [b](//other.test) [c](#token=1) ![d](https://other.test/d.png)\n\n```\"><b>\nx\n```",
        );
        assert!(html.contains("&lt;script&gt;alert(1)") && html.contains("Vec&lt;String&gt;"), "{html}");
        let addresses =
            Vec::from_iter(html.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next()));
        assert_eq!(addresses, ["https://other.test/d.png"]);
        assert!(["<script", "<img", "<b>"].iter().all(|tag| !html.contains(tag)), "{html}");
    }

    #[test]
    fn text_that_is_nested_too_deeply_is_shown_as_it_is() {
        assert!(rendered(&">".repeat(10_000)).starts_with("<pre>&gt;&gt;"));
    }
}
