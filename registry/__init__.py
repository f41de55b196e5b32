"""The built-in registry, installed as `teb_deploy.builtin`: one folder for each prior."""
