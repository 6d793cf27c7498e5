<?xml version="1.0" encoding="utf-8"?>
<shape xmlns:android="http://schemas.android.com/apk/res/android">
  <size android:width="52dp" android:height="32dp" />
  <corners android:radius="16dp" />
  <solid android:color="@color/switch_fill" />
  <stroke android:width="2dp" android:color="@color/switch_edge" />
</shape>
