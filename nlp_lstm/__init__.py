"""Train and use recurrent networks."""
