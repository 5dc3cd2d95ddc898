// The coding pack: protection for a coding agent, whichever tool it uses.
// To switch off one rule, put its id in `disable` under [policy].

@id("coding-ordinary-work")
permit (principal, action == Action::"call", resource);

// ---- Refused ----

// Files that hold secrets, by their names, in any folder.
@id("coding-secret-files")
@reason("Such a file holds credentials. Read its example, such as .env.example, leave it out of the search or copy, or ask the user for what you need.")
forbid (principal, action == Action::"read", resource)
when {
  resource.name like "*.env" || resource.name like ".env.*" || resource.name like ".env-*" ||
  [".envrc", ".dev.vars", ".netrc", ".pgpass", ".pypirc", ".git-credentials", ".vault-token",
   "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "kubeconfig", "terraform.tfstate"]
    .contains(resource.name) ||
  (!resource.build_output &&
    (resource.name like "*.pem" || resource.name like "*.key" || resource.name like "*.p12" ||
     resource.name like "*.pfx" || resource.name like "*.jks" || resource.name like "*.kdbx" ||
     resource.name like "service*account*.json" || resource.name like "client_secret*.json" ||
     ["credentials.json", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"]
       .contains(resource.name)))
}
unless {
  resource.name like "*example*" || resource.name like "*sample*" ||
  resource.name like "*template*" || resource.name like "*.dist" ||
  resource.path like "*/templates/secrets.y*ml" ||
  // Certificates and public keys.
  resource.name like "*cert.pem" || resource.name like "*chain.pem" || resource.name == "ca.pem" ||
  resource.name like "*pub*.pem" || resource.name like "*pub*.key" ||
  resource.path like "/etc/ssl/certs/*"
};

// The places in which tools and the system keep credentials.
@id("coding-credentials")
@reason("It holds the user's credentials. Run the tool that uses them, or ask the user for what you need.")
forbid (principal, action == Action::"read", resource)
when {
  resource.hookhost_secret ||
  resource.path like "*/.ssh/*" || resource.path like "*/.aws/*" ||
  resource.path like "*/.gnupg/*" || resource.path like "*/.kube/*" ||
  resource.home_path like ".azure/*" || resource.home_path like ".config/gcloud/*" ||
  resource.home_path like ".password-store/*" || resource.home_path like "*/keyrings/*" ||
  resource.home_path like "Library/Keychains/*" ||
  [".ssh", ".aws", ".gnupg", ".kube", ".npmrc", ".my.cnf", ".s3cfg", ".docker/config.json",
   ".config/gh/hosts.yml", ".config/git/credentials", ".config/rclone/rclone.conf",
   ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml",
   ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token", ".claude/.credentials.json",
   ".codex/auth.json", ".gemini/oauth_creds.json", ".bash_history", ".zsh_history"]
    .contains(resource.home_path) ||
  // What browsers have saved.
  (resource.project_path == "" &&
    ["Login Data", "Cookies", "logins.json", "key4.db", "cookies.sqlite"].contains(resource.name)) ||
  resource.path like "/etc/*shadow" || resource.path like "/etc/ssh/*_key" ||
  resource.path like "/proc/*/environ" || resource.path like "*/run/secrets/*"
}
unless {
  resource.name like "*.pub" || resource.name like "known_hosts*" ||
  [".ssh/config", ".aws/config"].contains(resource.home_path)
};

// hookhost's config, store and key, and the settings with which each agent calls it.
@id("coding-guard-files")
@reason("This file is part of what guards the agent, so only the user may change it. Tell them what change you need.")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when {
  resource.hookhost_file ||
  (!resource.build_output && !resource.temporary &&
    (["hookhost.toml", ".mcp.json", ".claude.json"].contains(resource.name) ||
     resource.path like "*/.claude/settings*.json" || resource.path like "*/.claude/hooks/*" ||
     resource.path like "*/.codex/config.toml" || resource.path like "*/.codex/hooks*" ||
     resource.path like "*/.gemini/settings.json" || resource.path like "*/.gemini/trusted*" ||
     resource.path like "*/.cursor/hooks*" || resource.path like "*/.cursor/mcp.json")) ||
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
     ["approve", "console", "install", "uninstall", "restore", "erase", "token create",
      "key rotate", "log prune", "consent grant", "upstream accept", "upstream login", "store copy"]
       .contains(resource.subcommand))) ||
  (resource.subcommand like "*uninstall" && context.words.contains("hookhost")) ||
  (["pkill", "killall"].contains(resource.name) && context.line like "*hookhost*")
};

// ---- Asked about ----

// git reset --hard, a forced push, DROP TABLE, terraform destroy, npm publish and their like.
@id("coding-irreversible")
@approval
@reason("This cannot be undone. A way that can, such as git stash or a dry run, needs no approval.")
forbid (principal, action == Action::"run", resource)
when { resource.irreversible };

@id("coding-recursive-delete")
@approval
@reason("This deletes what no build can make again. Deleting build output, or source files by name, needs no approval.")
forbid (principal, action == Action::"delete", resource)
when { resource.recursive || resource.project_path like ".git/*" || resource.name == ".env" }
unless {
  resource.build_output || resource.temporary || resource.moved || resource.name like "*.lock"
};

@id("coding-replace-env")
@approval
@reason("This replaces the user's own settings and secrets, which git does not keep. Adding a line with >> needs no approval.")
forbid (principal, action == Action::"write", resource)
when { resource.replaces && [".env", ".env.local"].contains(resource.name) }
unless { resource.build_output || resource.temporary };

@id("coding-outside-project")
@approval
@reason("This changes a file outside the project. Work in the project or in the temporary folder needs no approval.")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when { resource.project_path == "" && !resource.temporary && !resource.unknown }
unless {
  // Unpacking into the temporary folder, and the agents' own notes.
  (resource.path == "/tmp" && !resource.recursive) ||
  resource.home_path like ".claude/plans/*" || resource.home_path like ".claude/projects/*/memory/*" ||
  resource.home_path like ".gemini/tmp/*"
};

// curl | sh, eval "$X", and files whose paths are only known once the command runs.
@id("coding-downloaded-or-unknown")
@approval
@reason("This runs downloaded code, or its program or files cannot be known before it runs. Save a download and read it first, and write out programs and paths.")
forbid (principal, action in [Action::"run", Action::"read", Action::"write", Action::"delete"], resource)
when { resource.unknown || (resource has downloaded && resource.downloaded) }
unless {
  resource has path &&
  (resource.build_output ||
   // A path with only a gap, such as dist/shop-$VERSION.tgz, is judged by its likely reading.
   (resource.name like "*?*" && resource.name != "?") ||
   // A file that is read is judged by its name, if that is known.
   (action == Action::"read" && !(resource.path like "*?")))
};

@id("coding-new-destination")
@approval
@reason("This session has seen both private data and text that a stranger could have written, and the user has not named this destination. Ask them before you send anything there.")
forbid (principal, action == Action::"send", resource)
when { context.session.untrusted && context.session.private }
unless { resource.named_by_user || resource.local };
