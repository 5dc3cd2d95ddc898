@id("everyone") permit (principal, action, resource);

@id("no-root") @reason("Nobody greets root")
forbid (principal, action, resource == Tool::"greet") when { context.arguments.name == "root" };

@id("no-leak") forbid (principal, action == Action::"send", resource)
when { context.session.untrusted } unless { resource.named_by_user };
