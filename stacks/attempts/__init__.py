"""Beginning, following and ending attempts through the record and the inventories, without Pulumi."""
