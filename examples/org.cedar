// A starting point for an organisation's policy. Copy it beside hookhost.toml and add:
//
//     [policy]
//     files = ["org.cedar"]
//     mode = "shadow"    # Remove this line once the shadow decisions hold no surprises.
//
//     [approval]
//
// A call needs a permit, and any forbid overrides every permit. Tools are matched by
// `resource.name`, so the file works whichever are installed. Write Tool::"name" for your own:
// a misspelt name then stops the start.

// Who may call what.

@id("read-only-tools")
permit (principal, action, resource)
when { resource.read_only };

@id("maintainers")
permit (principal in Group::"maintainers", action, resource);

@id("changes-need-approval")
@approval
@reason("This tool can change things")
permit (principal, action, resource)
unless { resource.read_only || principal in Group::"maintainers" };

// What needs a person, whoever calls.

@id("autonomous-proposals")
@approval
@reason("This lets CLEO propose work on its own")
forbid (principal, action, resource)
when { resource.name == "cleo_sentient_propose_enable" };

@id("production")
@approval
@reason("This changes production")
forbid (principal, action, resource)
when {
  !resource.read_only &&
  context.arguments has env &&
  ["prod", "production"].contains(context.arguments.env)
};

// What nobody may do.

@id("ci-only-reads")
@reason("Automated jobs may use read-only tools alone")
forbid (principal in Group::"ci", action, resource)
unless { resource.read_only };

// This stops a mistake, not an attacker: a link or another argument can reach the same file.
// A `path` that is not text is an error here, and so is refused too.
@id("no-credential-files")
@reason("That path is where credentials are kept")
forbid (principal, action, resource)
when {
  context.arguments has path &&
  context.arguments.path != Json::"null" &&
  (
    context.arguments.path like "*.env" ||
    context.arguments.path like "*.env.*" ||
    context.arguments.path like "*.ssh/*" ||
    context.arguments.path like "*.aws/*"
  )
};
