"""The workbench: a local page for eliciting priors. The server is stateless; the browser stores the work."""
