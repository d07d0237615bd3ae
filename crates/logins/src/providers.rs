//! The model providers, and where each takes its keys and its subscriptions' tokens.

use crate::server::Target;

/// Each field is a list of words. An address is for HTTPS, and stands for all paths that begin so.
pub struct Provider {
    /// What settings call it. Its variables begin with one of these, in capitals.
    names: &'static str,
    keys: &'static str,
    /// What a job may do with a subscription. Its token opens much more, such as the owner's chats.
    subscription: &'static str,
    /// The account's connectors, which the policy must name.
    connectors: &'static str,
    /// Where a subscription is refreshed.
    refresh: &'static str,
}

static PROVIDERS: [Provider; 22] = [
    Provider {
        names: "anthropic claude claudeaioauth",
        keys: "api.anthropic.com",
        subscription: "api.anthropic.com/v1/messages api.anthropic.com/v1/models \
            api.anthropic.com/api/claude_cli/bootstrap api.anthropic.com/api/claude_code/settings \
            api.anthropic.com/api/claude_code/policy_limits api.anthropic.com/api/eval/ \
            api.anthropic.com/api/claude_code_penguin_mode api.anthropic.com/api/oauth/profile \
            api.anthropic.com/api/oauth/usage",
        connectors: "api.anthropic.com/v1/mcp_servers mcp-proxy.anthropic.com",
        refresh: "platform.claude.com/v1/oauth/token console.anthropic.com/v1/oauth/token",
    },
    Provider {
        names: "google gemini",
        keys: "generativelanguage.googleapis.com aiplatform.googleapis.com",
        subscription: "cloudcode-pa.googleapis.com/v1internal oauth2.googleapis.com/tokeninfo \
            www.googleapis.com/oauth2/v2/userinfo",
        connectors: "",
        refresh: "oauth2.googleapis.com/token",
    },
    Provider {
        names: "kimi kimi-coding kimi-for-coding managed:kimi-code moonshot moonshotai moonshotai-cn",
        keys: "api.kimi.com api.kimi.ai api.moonshot.ai api.moonshot.cn",
        subscription: "api.kimi.com/coding/ api.kimi.ai/coding/",
        connectors: "",
        refresh: "auth.kimi.com/api/oauth/token auth.kimi.ai/api/oauth/token",
    },
    Provider {
        names: "nous",
        keys: "inference-api.nousresearch.com",
        subscription: "inference-api.nousresearch.com",
        connectors: "",
        refresh: "portal.nousresearch.com/api/oauth/token",
    },
    Provider {
        names: "openai codex openai-codex",
        keys: "api.openai.com",
        subscription: "chatgpt.com/backend-api/codex/responses chatgpt.com/backend-api/codex/models \
            chatgpt.com/backend-api/codex/alpha/search chatgpt.com/backend-api/codex/images \
            chatgpt.com/backend-api/wham/accounts/check chatgpt.com/backend-api/wham/config/bundle \
            chatgpt.com/backend-api/wham/usage",
        connectors: "chatgpt.com/backend-api/ps/ chatgpt.com/backend-api/connectors/",
        refresh: "auth.openai.com/oauth/token",
    },
    Provider {
        names: "xai xai-oauth",
        keys: "api.x.ai",
        subscription: "api.x.ai",
        connectors: "",
        refresh: "auth.x.ai/oauth2/token",
    },
    keyed("cerebras", "api.cerebras.ai"),
    keyed("copilot github-copilot", "api.githubcopilot.com"),
    keyed("dashscope alibaba", "dashscope.aliyuncs.com dashscope-intl.aliyuncs.com"),
    keyed("deepinfra", "api.deepinfra.com"),
    keyed("deepseek", "api.deepseek.com"),
    keyed("fireworks fireworks-ai", "api.fireworks.ai"),
    keyed("groq", "api.groq.com"),
    keyed("huggingface", "router.huggingface.co"),
    keyed("minimax minimax-cn", "api.minimax.io api.minimaxi.com"),
    keyed("mistral", "api.mistral.ai"),
    keyed("nvidia", "integrate.api.nvidia.com"),
    keyed("ollama ollama-cloud", "ollama.com"),
    keyed("opencode opencode-go", "opencode.ai"),
    keyed("openrouter", "openrouter.ai"),
    keyed("together togetherai", "api.together.xyz"),
    keyed("zai zai-coding-plan zhipu zhipuai glm", "api.z.ai open.bigmodel.cn"),
];

const fn keyed(names: &'static str, keys: &'static str) -> Provider {
    Provider { names, keys, subscription: "", connectors: "", refresh: "" }
}

impl Provider {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|it| it.names.split(' ').any(|own| own.eq_ignore_ascii_case(name)))
    }

    pub fn of_variable(variable: &str) -> Option<&'static Self> {
        Self::named(variable.split_once('_')?.0)
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    pub fn key_targets(&self) -> Vec<Target> {
        targets(self.keys)
    }

    pub fn subscription_targets(&self, with_connectors: bool) -> Vec<Target> {
        let connectors = if with_connectors { self.connectors } else { "" };
        [targets(self.subscription), targets(connectors)].concat()
    }

    pub fn refresh_targets(&self) -> Vec<Target> {
        targets(self.refresh)
    }
}

fn targets(addresses: &str) -> Vec<Target> {
    addresses.split_whitespace().map(Target::of).collect()
}
