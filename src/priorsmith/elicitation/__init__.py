"""Help with eliciting priors: pooling several experts, and comparing candidates."""
