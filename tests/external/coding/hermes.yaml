model: { provider: custom, default: stub, base_url: "URL/v1", api_key: KEY, context_length: 128000 }
security: { tirith_enabled: false, allow_lazy_installs: false }
