@id("everyone") permit (principal, action, resource);

@id("no-root") @reason("Nobody greets root")
forbid (principal, action, resource == Tool::"greet") when { context.arguments.name == "root" };
