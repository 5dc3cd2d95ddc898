// A pack of forbids alone only narrows. A call still needs a permit from another pack or a file.

@id("org-workflows")
@approval
@reason("This changes what runs in CI")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when { resource.project_path like ".github/workflows/*" };
