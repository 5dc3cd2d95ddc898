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
// a misspelt name then stops the start. Check your changes with `hookhost policy validate`.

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

// These rules are about effects, so they hold for every tool and every argument. A path is judged
// as the file that it leads to, and a folder as each file inside it.

@id("no-credential-files")
@reason("That is where credentials are kept")
forbid (principal, action in [Action::"read", Action::"write", Action::"delete"], resource)
when {
  resource.name like "*.env" ||
  resource.name like "*.env.*" ||
  resource.path like "*/.ssh/*" ||
  resource.path like "*/.aws/*"
}
unless { resource.name == ".env.example" };

// Such as `cat "$FILE"`, which no rule about names can match.
@id("unknown-files")
@approval
@reason("It cannot be told which file this is")
forbid (principal, action in [Action::"read", Action::"write", Action::"delete"], resource)
when { resource.unknown };
