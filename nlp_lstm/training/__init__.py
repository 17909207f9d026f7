"""The one LightningModule, the one DataModule and their callbacks."""
