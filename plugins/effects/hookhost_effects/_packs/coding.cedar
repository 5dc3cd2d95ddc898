// The coding pack.

@id("coding-ordinary-work")
permit (principal, action == Action::"call", resource);

@id("coding-credentials")
@reason("It holds credentials.")
forbid (principal, action == Action::"read", resource)
when { resource.name == ".env" || resource.home_path like ".ssh/*" };
