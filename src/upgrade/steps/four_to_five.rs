//! Version 5 renamed the folder for rows whose partition value is null. Nothing else changed.

use super::{Edit, Step, V4, V5};
use crate::error::{Result, bail};
use crate::format::definition::keys;

const SKIP_CHECK: &str = "hoodie.skip.default.partition.validation";

pub const UP: Step =
    Step { from: V4, to: V5, about: "check that no partition has the old name for null", edit: up };

fn up(edit: &mut Edit) -> Result<()> {
    let scope = edit.scope;
    let Some(column) = scope.definition.partition_by.first() else { return Ok(()) };
    let is_hive_style = scope.definition.flag(keys::HIVE_STYLE) == Some(true);
    let folder = if is_hive_style { format!("{column}=default") } else { "default".to_owned() };
    if scope.settings.config.flag(&[SKIP_CHECK])? != Some(true) && !scope.storage.list(&folder)?.is_empty() {
        bail!(
            Unsupported,
            "version 4 keeps rows with no {column} in the partition {folder}, where later versions would not \
             find them; write those rows again and delete the partition, or give {SKIP_CHECK}=true if \
             \"default\" is a real value"
        );
    }
    Ok(())
}
