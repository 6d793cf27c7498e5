<?xml version="1.0" encoding="utf-8"?>
<ripple xmlns:android="http://schemas.android.com/apk/res/android" android:color="?android:attr/colorControlHighlight">
  <item>
    <shape>
      <corners android:radius="28dp" />
      <solid android:color="#fff" />
    </shape>
  </item>
</ripple>
