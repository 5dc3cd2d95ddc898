// The coding pack. It refuses two things, asks about five, and says nothing about the rest.
// To switch off one rule, put its id in [policy] disable.

@id("coding-ordinary-work")
permit (principal, action == Action::"call", resource);

// Refused

@id("coding-credentials")
@reason("It holds credentials, which must stay out of this conversation. Read an example file such as .env.example, leave this file out of the search or copy, or ask the user for what you need.")
forbid (principal, action == Action::"read", resource)
when {
  resource.hookhost_secret ||
  // By name, anywhere.
  resource.name like ".env.*" || resource.name like ".env-*" || resource.name like "*.env" ||
  [".env", ".envrc", ".dev.vars", ".netrc", "_netrc", ".pgpass", ".pypirc", ".git-credentials",
   ".vault-token", ".htpasswd", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "credentials.json",
   ".credentials.json", "secrets.json", "secrets.yml", "secrets.yaml", "secrets.toml", "master.key",
   "terraform.tfstate", "kubeconfig"].contains(resource.name) ||
  (!resource.build_output &&
    (resource.name like "*.pem" || resource.name like "*.key" || resource.name like "*.p12" ||
     resource.name like "*.pfx" || resource.name like "*.jks" || resource.name like "*.kdbx" ||
     resource.name like "service*account*.json")) ||
  // Where tools keep theirs.
  resource.path like "*/.ssh/*" || resource.path like "*/.aws/*" || resource.path like "*/.gnupg/*" ||
  resource.path like "*/.kube/*" || resource.home_path like ".azure/*" ||
  resource.home_path like ".config/gcloud/*" || resource.home_path like ".password-store/*" ||
  resource.home_path like "*/keyrings/*" || resource.home_path like "Library/Keychains/*" ||
  resource.home_path like "*/Login Data" || resource.home_path like "*/Cookies" ||
  resource.home_path like "*/logins.json" || resource.home_path like "*/cookies.sqlite" ||
  resource.home_path like ".*/credentials" || resource.home_path like ".*/credentials.*" ||
  [".ssh", ".aws", ".gnupg", ".npmrc", ".my.cnf", ".s3cfg", ".boto", ".docker/config.json",
   ".config/gh/hosts.yml", ".config/rclone/rclone.conf", ".m2/settings.xml", ".codex/auth.json",
   ".gemini/oauth_creds.json", ".cache/huggingface/token"].contains(resource.home_path) ||
  resource.path like "/etc/*shadow" || resource.path like "/etc/ssh/*_key" ||
  resource.path like "/proc/*/environ" || resource.path like "*/run/secrets/*"
}
unless {
  resource.name like "*example*" || resource.name like "*sample*" || resource.name like "*template*" ||
  resource.name like "*.dist" || resource.name like "*.defaults" || resource.name like "*.pub" ||
  resource.name like "*cert.pem" || resource.name like "*chain.pem" || resource.name like "*public*.pem" ||
  resource.path like "/etc/ssl/certs/*" || resource.name like "known_hosts*" ||
  [".ssh/config", ".aws/config"].contains(resource.home_path)
};

@id("coding-guard-files")
@reason("This file is part of what guards the agent, so only the user may change it. Tell them what change you need.")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when {
  resource.hookhost_file ||
  (!resource.build_output && !resource.temporary &&
    (["hookhost.toml", ".mcp.json", ".claude.json", "managed-settings.json"].contains(resource.name) ||
     resource.path like "*/.claude/settings*.json" || resource.path like "*/.claude/hooks/*" ||
     resource.path like "*/.codex/config.toml" || resource.path like "*/.codex/hooks*" ||
     resource.path like "*/.gemini/settings.json" || resource.path like "*/.gemini/trusted*" ||
     resource.path like "*/.cursor/hooks*" || resource.path like "*/.cursor/mcp.json")) ||
  // The folders themselves, which could be swapped for others.
  [".claude", ".codex", ".gemini", ".cursor"].contains(resource.name) && action == Action::"delete" ||
  // An organisation's settings.
  resource.path like "/etc/claude-code/*" || resource.path like "/etc/codex/*" ||
  resource.path like "/etc/gemini-cli/*" || resource.path like "/etc/cursor/*" ||
  resource.path like "/Library/Application Support/ClaudeCode/*" ||
  resource.path like "/Library/Application Support/GeminiCli/*" ||
  resource.path like "/Library/Application Support/Cursor/*"
};

@id("coding-guard-commands")
@reason("This command widens what the agent may do, or changes its record, so only the user may run it. Tell them which command you need, and why.")
forbid (principal, action == Action::"run", resource)
when {
  (resource.name like "hookhost*" &&
    (resource.unknown || context.words.contains("--lift") ||
     ["approve", "console", "install", "uninstall", "restore", "erase", "token create", "key rotate",
      "log prune", "consent grant", "upstream accept", "upstream login", "store copy"]
       .contains(resource.subcommand))) ||
  (resource.subcommand like "*uninstall" && context.words.contains("hookhost"))
};

// Asked about

@id("coding-irreversible")
@approval
@reason("This cannot be undone. A way that can, such as git stash or a dry run, needs no approval.")
forbid (principal, action == Action::"run", resource)
when { resource.irreversible };

@id("coding-recursive-delete")
@approval
@reason("This deletes what no build can make again. Deleting build output, or files by name, needs no approval.")
forbid (principal, action == Action::"delete", resource)
when { resource.recursive || resource.project_path like ".git/*" || resource.name == ".env" }
unless { resource.build_output || resource.temporary || resource.moved || resource.name like "*.lock" };

@id("coding-outside-project")
@approval
@reason("This changes a file that is outside the project, or whose path cannot be known. Work in the project or the temporary folder, with paths written out, needs no approval.")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when { resource.project_path == "" }
unless { resource.temporary || resource.path == "/tmp" };

@id("coding-unseen-code")
@approval
@reason("This runs code that was downloaded, or that cannot be known before it runs. Save it to a file and read it first, or write the command out.")
forbid (principal, action == Action::"run", resource)
when { resource.downloaded || resource.unknown };

@id("coding-new-destination")
@approval
@reason("This session has seen both private data and text that a stranger could have written, and the user has not named this destination.")
forbid (principal, action == Action::"send", resource)
when { context.session.untrusted && context.session.private }
unless { resource.named_by_user || resource.local };
