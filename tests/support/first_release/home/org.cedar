permit (principal in Group::"staff", action, resource);

forbid (principal, action, resource == Tool::"wipe");

forbid (principal, action, resource == Tool::"greet") when { context.arguments.name == "root" };
