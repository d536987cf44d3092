"""The verbs, each written once as steps that every front runs."""
