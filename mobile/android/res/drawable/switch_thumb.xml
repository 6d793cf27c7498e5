<?xml version="1.0" encoding="utf-8"?>
<layer-list xmlns:android="http://schemas.android.com/apk/res/android">
  <item android:bottom="5dp" android:left="5dp" android:right="5dp" android:top="5dp">
    <shape android:shape="oval">
      <size android:width="22dp" android:height="22dp" />
      <solid android:color="@color/switch_knob" />
    </shape>
  </item>
</layer-list>
