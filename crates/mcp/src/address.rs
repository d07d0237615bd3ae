/// A path that MCP is served at: `[/SECRET]/{mcp,sse}[/messages]`.
pub struct Address<'a> {
    /// For clients that cannot set a header.
    pub secret: Option<&'a str>,
    /// It is where a client of the 2024-11-05 transport posts its messages.
    pub is_post_back: bool,
    last_segment: &'a str,
}

impl<'a> Address<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let is_endpoint = |segment: &str| matches!(segment, "mcp" | "sse");
        let segments: Vec<_> = path.strip_prefix('/')?.splitn(5, '/').collect();
        let (secret, rest) = match &segments[..] {
            [first, rest @ ..] if is_endpoint(first) => (None, rest),
            [secret, second, rest @ ..] if is_endpoint(second) => (Some(*secret), rest),
            _ => return None,
        };
        let is_post_back = match rest {
            [] | [""] => false,
            ["messages"] => true,
            _ => return None,
        };
        Some(Self { secret, is_post_back, last_segment: segments.last()? })
    }

    /// The `messages` path relative to this one, which holds behind any relay or proxy.
    pub fn post_back(&self) -> &'static str {
        match self.last_segment {
            "mcp" => "mcp/messages",
            "sse" => "sse/messages",
            _ => "messages",
        }
    }
}
