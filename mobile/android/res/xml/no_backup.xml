<?xml version="1.0" encoding="utf-8"?>
<!-- allowBackup alone does not stop a transfer to another phone. -->
<data-extraction-rules>
  <cloud-backup>
    <exclude domain="root" />
  </cloud-backup>
  <device-transfer>
    <exclude domain="root" />
  </device-transfer>
</data-extraction-rules>
